_base_ = "mmseg::_base_/schedules/schedule_160k.py"

optimizer = dict(_delete_=True, type="AdamW", lr=6e-5, betas=(0.9, 0.999), weight_decay=0.01)
optim_wrapper = dict(
    optimizer=optimizer,
    paramwise_cfg=dict(
        custom_keys={name: dict(decay_mult=0.0) for name in ("norm", "mixer.A_log")}
    ),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, by_epoch=False, end=1500),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False, begin=1500),
]
auto_scale_lr = dict(enable=False, base_batch_size=16, accumulate=True)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2, save_best="mIoU", rule="greater"))
