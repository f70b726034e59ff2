# `mmfractal distill` on ImageNet's training images, for ten passes on one GPU. It has not been run
# on a GPU, so its rate and length are untuned. See docs/weights.md.
_base_ = ["distill.py"]

model = dict(backbone=dict(frozen_stages=-1))
layerwise = dict(crops=8192, steps=2000, tokens=6272)

train_dataloader = dict(
    batch_size=128,
    num_workers=12,
    pin_memory=True,
    dataset=dict(
        data_root="data/imagenet/train", sizes=(128, 160, 224, 224, 224, 224, 320, 448, 640)
    ),
)
val_dataloader = dict(batch_size=64, num_workers=12, dataset=dict(data_root="data/imagenet/train"))

optim_wrapper = dict(type="AmpOptimWrapper")
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=500),
    dict(type="PolyLR", power=1, by_epoch=False, begin=500),
]
train_cfg = dict(max_iters=100_000, val_interval=5000)
default_hooks = dict(logger=dict(interval=100), checkpoint=dict(interval=500))
