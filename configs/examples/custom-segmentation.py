# UPerNet for your own images and masks. It wants a GPU.
_base_ = "mmfractal::ade20k/upernet_fractalmamba-nano_8xb2-160k_ade20k-512x512.py"

classes = ["land", "water"]
data = dict(
    type="mmfractal.SegmentationFolder",
    metainfo=dict(classes=classes),
    mask_values=(0, 255),  # leave this out if the masks hold the class numbers 0, 1, ...
)
model = dict(
    decode_head=dict(num_classes=len(classes)), auxiliary_head=dict(num_classes=len(classes))
)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=data)
train_cfg = dict(max_iters=20000, val_interval=2000)
default_hooks = dict(checkpoint=dict(interval=2000))
auto_scale_lr = dict(accumulate=False)  # the paper's batch is for far more data
