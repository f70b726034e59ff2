# The backbone under another head: one of MMDetection's own configs, with its ResNet replaced.
_base_ = ["mmdet::retinanet/retinanet_r50_fpn_1x_coco.py", "mmfractal::_base_/runtime.py"]

model = dict(
    backbone=dict(
        _delete_=True, type="mmfractal.FractalMamba", arch="nano", out_indices=(0, 1, 2, 3)
    ),
    neck=dict(in_channels=[48, 96, 192, 384]),
)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=1e-4, weight_decay=0.05))
expects_pretrained = True
