# Table VII, row 3; Table IX, Hilbert-recursive edges and No FA-RoPE.
_base_ = "../imagenet/fractalmamba-tiny_8xb128_in1k.py"

model = dict(backbone=dict(rope=None))
