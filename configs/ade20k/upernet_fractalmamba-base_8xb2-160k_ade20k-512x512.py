# Our size, not the paper's: VMamba's base, with its drop path.
_base_ = "upernet_fractalmamba-tiny_8xb2-160k_ade20k-512x512.py"

model = dict(
    backbone=dict(arch="base", drop_path_rate=0.6),
    decode_head=dict(in_channels=[128, 256, 512, 1024]),
    auxiliary_head=dict(in_channels=512),
)
