# PGNet at its stated rate, trained on HRSOD alone. Table X's recipe is the config ending in _duts.
_base_ = ["../_base_/runtime.py", "mmseg::_base_/default_runtime.py"]

size = (1024, 1024)
model = dict(
    type="mmfractal.PGNet",
    data_preprocessor=dict(
        type="SegDataPreProcessor",
        mean=[124.55, 118.90, 102.94],
        std=[56.77, 55.97, 57.50],
        bgr_to_rgb=True,
        size_divisor=1,
    ),
    backbone=dict(type="mmfractal.FractalMamba", arch="tiny", out_indices=(2,), drop_path_rate=0.2),
    cnn=dict(
        type="ResNet",
        depth=18,
        norm_cfg=dict(type="SyncBN"),
        init_cfg=dict(type="Pretrained", checkpoint="timm:resnet18.a1_in1k"),
    ),
    train_sizes=(960, 992, 1024, 1056, 1088),
)
expects_pretrained = True

resize = dict(type="Resize", scale=size, keep_ratio=False)
mask = dict(type="mmfractal.LoadSaliencyMask")
train_pipeline = [
    dict(type="LoadImageFromFile"),
    mask,
    dict(type="mmfractal.RandomTrim", share=0.125),
    resize,
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackSegInputs"),
]
test_pipeline = [dict(type="LoadImageFromFile"), resize, mask, dict(type="PackSegInputs")]
data_root = "data/HRSOD_release"
train_dataloader = dict(
    batch_size=2,
    num_workers=4,
    persistent_workers=True,
    drop_last=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="mmfractal.SaliencyDataset",
        data_root=data_root,
        data_prefix=dict(img_path="HRSOD_train", seg_map_path="HRSOD_train_mask"),
        pipeline=train_pipeline,
    ),
)
# HRSOD has no validation split, so no best checkpoint is chosen: report the last.
val_dataloader = test_dataloader = dict(
    batch_size=1,
    num_workers=4,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="mmfractal.SaliencyDataset",
        data_root=data_root,
        data_prefix=dict(img_path="HRSOD_test", seg_map_path="HRSOD_test_mask"),
        pipeline=test_pipeline,
    ),
)
val_evaluator = test_evaluator = dict(type="mmfractal.SaliencyMetric")

optim_wrapper = dict(
    type="AmpOptimWrapper",
    optimizer=dict(type="SGD", lr=0.03, momentum=0.9, nesterov=True, weight_decay=5e-4),
    paramwise_cfg=dict(
        custom_keys={
            "backbone": dict(lr_mult=0.1),
            "mixer.A_log": dict(lr_mult=0.1, decay_mult=0.0),
        }
    ),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=16, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min=0.0, begin=16, convert_to_iter_based=True),
]
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=32, val_interval=32)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
auto_scale_lr = dict(enable=False, base_batch_size=16, accumulate=True)
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2),
    visualization=dict(type="SegVisualizationHook"),
)
log_processor = dict(by_epoch=True)
tta_model = None
