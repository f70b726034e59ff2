# Table VII: the baseline, at the state of 6 that the other rows have.
_base_ = "../imagenet/fractalmamba-tiny_8xb128_in1k.py"

model = dict(backbone=dict(curve="raster", fhsc=None, rope=None))
