# Table IX.
_base_ = "../imagenet/fractalmamba-tiny_8xb128_in1k.py"

model = dict(backbone=dict(fhsc="uniform", rope=None))
