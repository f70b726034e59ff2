# Our size, not the paper's: VMamba's small, with its drop path.
_base_ = "mask-rcnn_fractalmamba-tiny_fpn_8xb2-ms-3x_coco.py"

model = dict(backbone=dict(arch="small", drop_path_rate=0.3))
