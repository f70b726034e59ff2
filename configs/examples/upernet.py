# A small UPerNet for a CPU. It trains on the first 8 images of ADE20K's validation split and is
# scored on the same 8: a check that everything fits together, not a measure of accuracy.
_base_ = "../ade20k/upernet_fractalmamba-tiny_8xb2-160k_ade20k-512x512.py"

size = (128, 128)
model = dict(
    data_preprocessor=dict(size=size),
    backbone=dict(arch=dict(_delete_=True, embed_dims=32, depths=(1, 1, 2, 1)), drop_path_rate=0.0),
    decode_head=dict(in_channels=[32, 64, 128, 256], channels=64),
    auxiliary_head=dict(in_channels=128, channels=32),
)

resize = dict(type="Resize", scale=size, keep_ratio=False)
annotations = dict(type="LoadAnnotations")
train_pipeline = [dict(type="LoadImageFromFile"), annotations, resize, dict(type="PackSegInputs")]
test_pipeline = [dict(type="LoadImageFromFile"), resize, annotations, dict(type="PackSegInputs")]
tta_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(
        type="TestTimeAug",
        transforms=[
            [{**resize, "scale": (side, side)} for side in (96, 128, 160)],
            [dict(type="RandomFlip", prob=prob) for prob in (0.0, 1.0)],
            [annotations],
            [dict(type="PackSegInputs")],
        ],
    ),
]
images = dict(
    data_prefix=dict(img_path="images/validation", seg_map_path="annotations/validation"),
    indices=8,
)
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(**images, pipeline=train_pipeline),
)
val_dataloader = dict(
    num_workers=0, persistent_workers=False, dataset=dict(**images, pipeline=test_pipeline)
)
test_dataloader = val_dataloader

train_cfg = dict(max_iters=300, val_interval=150)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=20),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False, begin=20),
]
auto_scale_lr = dict(base_batch_size=4, accumulate=False)
default_hooks = dict(checkpoint=dict(interval=150))
expects_pretrained = False
allow_repeats = True
randomness = dict(seed=0)
