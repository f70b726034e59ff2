# `mmfractal distill` on a few thousand photos and a CPU. See docs/weights.md.
_base_ = ["_base_/runtime.py"]

default_scope = "mmengine"
model = dict(
    type="mmfractal.Distiller",
    teacher="timm:swin_tiny_patch4_window7_224.ms_in1k",  # the command's argument replaces it
    backbone=dict(
        type="mmfractal.FractalMamba",
        arch=dict(embed_dims=96, depths=(2, 2, 8, 2)),
        out_indices=-1,
        frozen_stages=0,  # in the second step, where they would take a fifth of the time
    ),
    loss_weights=dict(streams=4.0, features=0.5, pooled=1.0, classes=0.5),
)

# The first step: the crops whose streams lie on the disk, and each mixer's steps and batch.
layerwise = dict(crops=3072, steps=500, tokens=1568)

# The second step.
images = dict(type="mmfractal.UnlabelledImages", data_root="data/photos", teacher_size=224)
train_dataloader = dict(
    batch_size=16,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(**images, split="train", sizes=(128, 224, 224, 224, 224, 224, 320, 448)),
)
val_dataloader = dict(
    batch_size=8,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(**images, split="val", sizes=(224, 448)),
)
val_evaluator = dict(type="mmfractal.Agreement")
del images

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="mmfractal.Soap", lr=0.001, betas=(0.9, 0.97)),
    clip_grad=dict(max_norm=5.0, foreach=True),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=10),
    dict(type="PolyLR", power=1, by_epoch=False, begin=10),
]
train_cfg = dict(type="IterBasedTrainLoop", max_iters=300, val_interval=100)
val_cfg = dict(type="ValLoop")

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=10, log_metric_by_epoch=False),
    checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=20, max_keep_ckpts=1),
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
# The other ranks wait while the first takes the first step.
env_cfg = dict(dist_cfg=dict(backend="nccl", timeout=24 * 3600))
