# Swin's pipelines are the recipe's: RandAugment m9-mstd0.5-inc1, per-pixel erasing, bicubic.
_base_ = "mmpretrain::_base_/datasets/imagenet_bs64_swin_224.py"

_loader = dict(
    batch_size=128,
    num_workers=8,
    persistent_workers=True,
    pin_memory=True,
    collate_fn=dict(type="default_collate"),
    dataset=dict(type="mmfractal.ImageFolder"),
)
train_dataloader = _loader
val_dataloader = _loader
test_dataloader = _loader
del _loader
