# Our size, not the paper's: VMamba's small, with its drop path.
_base_ = "fractalmamba-tiny_8xb2-20k_levir-cd-plus-256x256.py"

model = dict(
    backbone=dict(arch="small", drop_path_rate=0.3),
    decode_head=dict(mixer=dict(ssm_ratio=2.0)),
)
