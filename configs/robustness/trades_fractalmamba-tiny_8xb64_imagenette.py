# TRADES fine-tuning of an ImageNet model: give --pretrained. The paper fixes only epsilon and the
# scores. The rest follows the project that its first author points to, vits-robustness-torch.
_base_ = "../imagenet/fractalmamba-tiny_8xb128_in1k.py"

model = dict(
    type="mmfractal.TradesClassifier",
    beta=6.0,
    epsilon=8.0,
    backbone=dict(drop_path_rate=0.05),
    train_cfg=None,
)
expects_pretrained = True

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="RandomResizedCrop", scale=224, backend="pillow", interpolation="bicubic"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="ColorJitter", brightness=0.4, contrast=0.4, saturation=0.4),
    dict(type="PackInputs"),
]
data_root = "data/imagenette2"
train_dataloader = dict(batch_size=64, dataset=dict(data_root=data_root, pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(batch_size=64, dataset=dict(data_root=data_root))
metrics = [dict(type="Accuracy", topk=(1,)), dict(type="mmfractal.AttackedAccuracy")]
val_evaluator = test_evaluator = dict(_delete_=True, metrics=metrics)

optim_wrapper = dict(type="OptimWrapper", optimizer=dict(lr=5e-5, weight_decay=0.5))
# The ten epochs after the cosine stay at its floor.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.02, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min=5e-6, begin=5, end=20, convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=30, val_interval=10)
auto_scale_lr = dict(base_batch_size=512)
custom_hooks = []
default_hooks = dict(checkpoint=dict(save_best=None))
randomness = dict(seed=42)
