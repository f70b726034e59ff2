_base_ = "upernet_fractalmamba-tiny_8xb2-160k_ade20k-512x512.py"

model = dict(
    backbone=dict(arch="nano"),
    decode_head=dict(in_channels=[48, 96, 192, 384]),
    auxiliary_head=dict(in_channels=192),
)
