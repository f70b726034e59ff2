# Our size, not the paper's: VMamba's base, with its drop path.
_base_ = "mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco.py"

model = dict(
    backbone=dict(arch="base", drop_path_rate=0.6),
    neck=dict(in_channels=[128, 256, 512, 1024]),
)
