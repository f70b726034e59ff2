# What `make quickstart` trains: scikit-learn's digits, which it first writes to data_root.
_base_ = "imagenette.py"

model = dict(
    backbone=dict(arch=dict(embed_dims=24, depths=(1, 1, 1, 1))), head=dict(in_channels=192)
)

size = 32
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(size, size)),
    dict(type="RandomCrop", crop_size=size, padding=2),
    dict(type="PackInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(size, size)),
    dict(type="PackInputs"),
]
data_root = "work_dirs/quickstart/digits"
train_dataloader = dict(dataset=dict(data_root=data_root, pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(data_root=data_root, pipeline=test_pipeline))
test_dataloader = val_dataloader

train_cfg = dict(max_epochs=25)
