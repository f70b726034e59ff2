# The ImageNet recipe for your own class folders, at another size. It wants a GPU.
_base_ = "mmfractal::imagenet/fractalmamba-tiny_8xb128_in1k.py"

model = dict(backbone=dict(arch="nano"), head=dict(in_channels=384))  # classes follow the data
train_dataloader = dict(batch_size=32, dataset=dict(data_root="data/photos"))
val_dataloader = test_dataloader = dict(batch_size=32, dataset=dict(data_root="data/photos"))
train_cfg = dict(max_epochs=100)
auto_scale_lr = dict(enable=True)
custom_hooks = []  # no EMA
