# Table VII, lower block.
_base_ = "vim-raster_8xb128_in1k.py"

model = dict(backbone=dict(curve="hilbert", fhsc="hilbert"))
