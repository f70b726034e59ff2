# VMamba v2 (s1l8) exactly: the model that `mmfractal convert vmamba` writes for that size.
_base_ = "fractalmamba-tiny_8xb128_in1k.py"

model = dict(backbone=dict(curve="raster", fhsc=None, rope=None, d_state=1))
