# CIFAR-10 as {train,test}/<class>/ images, at 32 pixels with the stem's strides unchanged.
_base_ = "trades_fractalmamba-tiny_8xb64_imagenette.py"

model = dict(head=dict(loss=dict(label_smooth_val=0.0)))

resize = dict(type="Resize", scale=(32, 32))
train_pipeline = [
    dict(type="LoadImageFromFile"),
    resize,
    dict(type="RandomCrop", crop_size=32, padding=4),
    dict(type="RandomFlip", prob=0.5),
    dict(type="ColorJitter", brightness=0.25, contrast=0.25, saturation=0.25),
    dict(type="Rotate", magnitude_range=(0, 2), magnitude_std="inf", prob=1.0),
    dict(type="PackInputs"),
]
test_pipeline = [dict(type="LoadImageFromFile"), resize, dict(type="PackInputs")]
data_root = "data/cifar10"
train_dataloader = dict(batch_size=128, dataset=dict(data_root=data_root, pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(
    batch_size=128, dataset=dict(data_root=data_root, split="test", pipeline=test_pipeline)
)

learning_rate = 2e-4 * (1024 / 512) ** 0.5
optim_wrapper = dict(optimizer=dict(lr=learning_rate))
param_scheduler = _base_.param_scheduler
param_scheduler[0].start_factor = 1e-6 / learning_rate
train_cfg = dict(max_epochs=22, val_interval=11)
auto_scale_lr = dict(base_batch_size=1024)
