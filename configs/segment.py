# A UPerNet for your own images and masks. See docs/boxes_and_masks.md.
_base_ = [
    "_base_/models/upernet.py",
    "_base_/schedules/auto.py",
    "_base_/runtime.py",
    "mmseg::_base_/default_runtime.py",
]

recipe_choices = dict(
    backbone="timm:convnext_atto.d2_in1k",
    arch=dict(embed_dims=32, depths=(1, 1, 2, 1)),
    size=256,
    balance=0.75,
    flip=0.0,
    width=64,
    auxiliary_width=32,
    batch_size=4,
    lr=4e-3,
    backbone_lr_share=0.1,
    effort=200,
    validations=3,
    workers=0,
    layout=None,
    legend=True,
    classes=None,
    class_count=2,
    mask_values=None,
    ignore_values=None,
    palette=None,
    reduce_zero_label=False,
    on_gpu=dict(
        backbone="fractalmamba-tiny",
        arch="nano",
        size=512,
        width=256,
        auxiliary_width=256,
        batch_size=8,
        lr=5e-4,
        effort=1000,
        validations=10,
        workers=4,
    ),
    from_scratch=dict(lr=1e-3, backbone_lr_share=1.0, effort=600),
    from_scratch_on_gpu=dict(lr=5e-4, effort=4000),
)

size = ("auto:size", "auto:size")
loss = dict(type="mmfractal.BalancedCrossEntropy", balance="auto:balance")
model = dict(
    data_preprocessor=dict(size=size),
    backbone=dict(arch="auto:arch", drop_path_rate=0.0),
    decode_head=dict(channels="auto:width", num_classes="auto:class_count", loss_decode=loss),
    auxiliary_head=dict(
        channels="auto:auxiliary_width", num_classes="auto:class_count", loss_decode=loss
    ),
)

scale = dict(scale=(4096, "auto:size"), keep_ratio=True)  # so `size` is the shorter side
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomResize", ratio_range=(0.75, 1.5), **scale),
    dict(type="RandomCrop", crop_size=size, cat_max_ratio=0.95),
    dict(type="RandomFlip", prob="auto:flip"),
    dict(type="PackSegInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", **scale),
    dict(type="LoadAnnotations"),
    dict(type="PackSegInputs"),
]
masks = dict(
    type="mmfractal.SegmentationExport",
    data_root="data/masks",
    layout="auto:layout",
    legend="auto:legend",
    metainfo=dict(classes="auto:classes", palette="auto:palette"),
    mask_values="auto:mask_values",
    ignore_values="auto:ignore_values",
    reduce_zero_label="auto:reduce_zero_label",
)
train_dataloader = dict(
    batch_size="auto:batch_size",
    num_workers="auto:workers",
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(**masks, split="train", pipeline=train_pipeline),
)
unshuffled = dict(
    batch_size=1, num_workers="auto:workers", sampler=dict(type="DefaultSampler", shuffle=False)
)
val_dataloader = dict(**unshuffled, dataset=dict(**masks, split="val", pipeline=test_pipeline))
test_dataloader = dict(**unshuffled, dataset=dict(**masks, split="test", pipeline=test_pipeline))
val_evaluator = test_evaluator = dict(type="IoUMetric", iou_metrics=["mIoU"])
del loss, size, scale, masks, unshuffled

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=20, log_metric_by_epoch=False),
    checkpoint=dict(
        type="CheckpointHook",
        by_epoch=False,
        interval="auto:interval",
        max_keep_ckpts=1,
        save_best="mIoU",
        rule="greater",
    ),
    visualization=dict(type="SegVisualizationHook"),
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
