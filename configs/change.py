# A change detector for your own pairs, with any bands. See docs/training.md.
_base_ = [
    "_base_/models/change-detector.py",
    "_base_/datasets/pairs.py",
    "_base_/schedules/auto.py",
    "_base_/runtime.py",
    "mmseg::_base_/default_runtime.py",
]

recipe_choices = dict(
    backbone="timm:convnext_atto.d2_in1k",
    arch=dict(embed_dims=32, depths=(1, 1, 1)),
    stages=(0, 1, 2),
    size=128,
    tile=256,
    width=32,
    mixer=None,
    batch_size=4,
    lr=1e-3,
    backbone_lr_share=0.1,
    effort=300,
    validations=3,
    workers=0,
    bands=3,
    mean=[123.675, 116.28, 103.53],
    std=[58.395, 57.12, 57.375],
    on_gpu=dict(
        backbone="fractalmamba-tiny",
        arch="nano",
        stages=(0, 1, 2, 3),
        size=256,
        tile=512,
        width=128,
        batch_size=8,
        lr=5e-4,
        effort=1500,
        validations=10,
        workers=2,
    ),
    from_scratch=dict(size=64, tile=128, batch_size=8, backbone_lr_share=1.0, effort=800),
    from_scratch_on_gpu=dict(size=256, tile=512, effort=3000),
)

model = dict(
    data_preprocessor=dict(mean="auto:mean", std="auto:std"),
    backbone=dict(
        arch="auto:arch", in_channels="auto:bands", out_indices="auto:stages", drop_path_rate=0.0
    ),
    decode_head=dict(
        in_channels=[0],  # these follow the backbone
        channels="auto:width",
        mixer="auto:mixer",
        drop_path_rate=0.0,
        loss_decode=dict(changed_weight=3.0),
    ),
    test_cfg=dict(tile="auto:tile"),
)

train_pipeline = [
    dict(type="mmfractal.LoadPair", cache=True),
    dict(type="RandomCrop", crop_size=("auto:size", "auto:size"), cat_max_ratio=0.98),
    dict(type="RandomFlip", prob=0.5),
    dict(type="mmfractal.RandomQuarterTurn"),
    # Strong, because a few scenes look alike, and others were taken in very different light.
    dict(type="mmfractal.JitterDates", brightness=0.4, contrast=0.4, saturation=1.0, tint=0.12),
    dict(type="mmfractal.PackPair"),
]
train_dataloader = dict(
    batch_size="auto:batch_size", num_workers="auto:workers", dataset=dict(pipeline=train_pipeline)
)
val_dataloader = test_dataloader = dict(num_workers="auto:workers")

optim_wrapper = dict(clip_grad=dict(max_norm=1.0))
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=False),
    checkpoint=dict(
        type="CheckpointHook",
        by_epoch=False,
        interval="auto:interval",
        max_keep_ckpts=1,
        save_best="val/F1",
        rule="greater",
    ),
    visualization=dict(type="mmfractal.ChangeVisualizationHook"),
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
