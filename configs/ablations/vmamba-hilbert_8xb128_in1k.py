# Table VII, row 2; Table VIII, Fractal Only; Table IX, No FHSC.
_base_ = "../imagenet/fractalmamba-tiny_8xb128_in1k.py"

model = dict(backbone=dict(fhsc=None, rope=None))
