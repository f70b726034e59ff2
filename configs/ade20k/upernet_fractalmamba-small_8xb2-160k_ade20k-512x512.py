# Our size, not the paper's: VMamba's small, with its drop path.
_base_ = "upernet_fractalmamba-tiny_8xb2-160k_ade20k-512x512.py"

model = dict(backbone=dict(arch="small", drop_path_rate=0.3))
