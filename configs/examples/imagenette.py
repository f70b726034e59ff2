# A small classifier for a CPU, on any {train,val}/<class>/ folder of photographs.
_base_ = "../imagenet/fractalmamba-tiny_8xb128_in1k.py"

model = dict(
    backbone=dict(
        arch=dict(_delete_=True, embed_dims=32, depths=(1, 1, 2, 1)), drop_path_rate=0.05
    ),
    head=dict(in_channels=256),
    train_cfg=None,  # mixup pays off only in long runs
)

size = 64
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="RandomResizedCrop", scale=size, crop_ratio_range=(0.25, 1.0), interpolation="area"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeEdge", scale=size * 256 // 224, edge="short", interpolation="area"),
    dict(type="CenterCrop", crop_size=size),
    dict(type="PackInputs"),
]
loader = dict(batch_size=64, num_workers=0, persistent_workers=False, pin_memory=False)
data_root = "data/imagenette2-160"
train_dataloader = dict(**loader, dataset=dict(data_root=data_root, pipeline=train_pipeline))
val_dataloader = dict(**loader, dataset=dict(data_root=data_root, pipeline=test_pipeline))
test_dataloader = val_dataloader

optim_wrapper = dict(type="OptimWrapper", optimizer=dict(lr=2e-3))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=3, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, begin=3, convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=40, val_interval=5)
auto_scale_lr = dict(base_batch_size=64, accumulate=False)
custom_hooks = []  # no EMA
randomness = dict(seed=0)
