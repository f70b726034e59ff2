# The template for your own pairs, with a model and a schedule that a CPU trains from scratch.
_base_ = "change_detection.py"

model = dict(
    backbone=dict(
        arch=dict(_delete_=True, embed_dims=32, depths=(1, 1, 1)),
        out_indices=(0, 1, 2),
        drop_path_rate=0.0,
    ),
    decode_head=dict(
        in_channels=[32, 64, 128],
        channels=32,
        drop_path_rate=0.0,
        loss_decode=dict(changed_weight=3.0),
    ),
    test_cfg=dict(tile=128),  # near the size that it was trained at
)

train_pipeline = [
    dict(type="mmfractal.LoadPair", cache=True),
    # Many small crops teach more in each step than a few large ones.
    dict(type="RandomCrop", crop_size=(64, 64), cat_max_ratio=0.98),
    dict(type="RandomFlip", prob=0.5),
    dict(type="mmfractal.RandomQuarterTurn"),
    # Strong, because a few scenes look alike, and others were taken in very different light.
    dict(type="mmfractal.JitterDates", brightness=0.4, contrast=0.4, saturation=1.0, tint=0.12),
    dict(type="mmfractal.PackPair"),
]
train_dataloader = dict(
    batch_size=8, num_workers=0, persistent_workers=False, dataset=dict(pipeline=train_pipeline)
)
val_dataloader = dict(num_workers=0, persistent_workers=False)
test_dataloader = dict(num_workers=0, persistent_workers=False)

train_cfg = dict(max_iters=4000)
optim_wrapper = dict(
    optimizer=dict(lr=1e-3, weight_decay=0.05, fused=True),
    clip_grad=dict(max_norm=1.0),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=100),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False, begin=100),
]
auto_scale_lr = dict(base_batch_size=8)
expects_pretrained = False
randomness = dict(seed=0)
