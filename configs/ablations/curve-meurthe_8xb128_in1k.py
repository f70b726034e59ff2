# Table VIII.
_base_ = "../imagenet/fractalmamba-tiny_8xb128_in1k.py"

model = dict(backbone=dict(curve="meurthe"))
