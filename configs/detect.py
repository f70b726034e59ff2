# A Mask R-CNN for your own objects. See docs/training.md.
_base_ = [
    "_base_/models/mask-rcnn.py",
    "_base_/schedules/auto.py",
    "_base_/runtime.py",
    "mmdet::_base_/default_runtime.py",
]

recipe_choices = dict(
    backbone="timm:convnext_atto.d2_in1k",
    arch=dict(embed_dims=32, depths=(1, 1, 2, 1)),
    size=512,
    flip=0.0,
    width=64,
    box_head_width=256,
    mask_head_depth=2,
    anchor_scales=[4],
    proposals=300,
    objects=100,
    sampled_boxes=96,
    positive_share=0.5,
    positive_iou=0.6,
    batch_size=2,
    lr=1e-3,
    backbone_lr_share=0.1,
    effort=150,
    validations=3,
    workers=0,
    classes=None,
    class_count=1,
    layout=None,
    masks=None,
    on_gpu=dict(
        backbone="fractalmamba-tiny",
        arch="nano",
        size=1024,
        width=256,
        box_head_width=1024,
        mask_head_depth=4,
        anchor_scales=[8],
        proposals=1000,
        sampled_boxes=512,
        positive_share=0.25,
        positive_iou=0.5,
        batch_size=4,
        lr=2e-4,
        backbone_lr_share=0.25,
        effort=800,
        validations=10,
        workers=4,
    ),
    from_scratch=dict(backbone_lr_share=1.0, effort=400),
    from_scratch_on_gpu=dict(effort=3000),
)

width, classes = "auto:width", dict(num_classes="auto:class_count")
proposals = dict(nms_pre="auto:proposals", max_per_img="auto:proposals")
assigner = dict.fromkeys(("pos_iou_thr", "neg_iou_thr", "min_pos_iou"), "auto:positive_iou")
sampler = dict(num="auto:sampled_boxes", pos_fraction="auto:positive_share")
model = dict(
    backbone=dict(arch="auto:arch", drop_path_rate=0.0),
    neck=dict(out_channels=width),
    rpn_head=dict(
        in_channels=width, feat_channels=width, anchor_generator=dict(scales="auto:anchor_scales")
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=width),
        bbox_head=dict(in_channels=width, fc_out_channels="auto:box_head_width", **classes),
        mask_roi_extractor=dict(out_channels=width),
        mask_head=dict(
            in_channels=width, conv_out_channels=width, num_convs="auto:mask_head_depth", **classes
        ),
    ),
    train_cfg=dict(rpn_proposal=proposals, rcnn=dict(assigner=assigner, sampler=sampler)),
    test_cfg=dict(rpn=proposals, rcnn=dict(max_per_img="auto:objects")),
)

scale = dict(scale=("auto:size", "auto:size"), keep_ratio=True)
annotations = dict(type="LoadAnnotations", with_bbox=True, with_mask=True)
train_pipeline = [
    dict(type="LoadImageFromFile"),
    annotations,
    dict(type="RandomResize", ratio_range=(0.7, 1.2), **scale),
    dict(type="RandomFlip", prob="auto:flip"),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", **scale),
    annotations,
    dict(
        type="PackDetInputs",
        meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor"),
    ),
]
objects = dict(
    type="mmfractal.ObjectDataset",
    data_root="data/coco",
    layout="auto:layout",
    metainfo=dict(classes="auto:classes"),
)
train_dataloader = dict(
    batch_size="auto:batch_size",
    num_workers="auto:workers",
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(**objects, split="train", pipeline=train_pipeline),
)
scoring = dict(
    batch_size=1, num_workers="auto:workers", sampler=dict(type="DefaultSampler", shuffle=False)
)
objects.update(test_mode=True, pipeline=test_pipeline)
val_dataloader = dict(**scoring, dataset=dict(**objects, split="val"))
test_dataloader = dict(**scoring, dataset=dict(**objects, split="test"))
val_evaluator = test_evaluator = dict(type="CocoMetric", metric=["bbox", "segm"])
del width, classes, proposals, assigner, sampler, scale, annotations, objects, scoring

default_hooks = dict(
    logger=dict(interval=20, log_metric_by_epoch=False),
    checkpoint=dict(
        by_epoch=False,
        interval="auto:interval",
        max_keep_ckpts=1,
        save_best="coco/bbox_mAP",
        rule="greater",
    ),
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
