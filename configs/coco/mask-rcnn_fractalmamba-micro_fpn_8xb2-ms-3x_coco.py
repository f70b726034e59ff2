_base_ = "mask-rcnn_fractalmamba-tiny_fpn_8xb2-ms-3x_coco.py"

model = dict(backbone=dict(arch="micro"), neck=dict(in_channels=[64, 128, 256, 512]))
