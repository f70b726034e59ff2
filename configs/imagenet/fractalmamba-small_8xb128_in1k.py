# Our size, not the paper's: VMamba's small, with its drop path.
_base_ = "fractalmamba-tiny_8xb128_in1k.py"

model = dict(backbone=dict(arch="small", drop_path_rate=0.3))
