# Table VII, lower block: plain Vim-tiny, with its own recipe where that differs.
_base_ = "../imagenet/fractalmamba-tiny_8xb128_in1k.py"

model = dict(
    backbone=dict(_delete_=True, type="mmfractal.Vim"), neck=None, head=dict(in_channels=192)
)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(weight_decay=0.1),
    paramwise_cfg=dict(
        custom_keys={name: dict(decay_mult=0.0) for name in ("A_log", "cls_token", "position")}
    ),
)
param_scheduler = _base_.param_scheduler
param_scheduler[0].end = param_scheduler[1].begin = 5
