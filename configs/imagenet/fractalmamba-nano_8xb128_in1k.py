_base_ = "fractalmamba-tiny_8xb128_in1k.py"

model = dict(backbone=dict(arch="nano"), head=dict(in_channels=384))
