# Our size, not the paper's: VMamba's base, with its drop path.
_base_ = "fractalmamba-tiny_8xb2-20k_levir-cd-plus-256x256.py"

model = dict(
    backbone=dict(arch="base", drop_path_rate=0.6),
    decode_head=dict(in_channels=[128, 256, 512, 1024], mixer=dict(ssm_ratio=2.0)),
)
