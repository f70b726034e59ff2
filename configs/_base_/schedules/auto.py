# The recipes' schedule. Each "auto:<name>" is chosen when the run starts: see docs/training.md.
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr="auto:lr", weight_decay=0.05, fused=True),
    clip_grad=dict(max_norm=5.0),
    paramwise_cfg=dict(
        norm_decay_mult=0.0,
        bias_decay_mult=0.0,
        flat_decay_mult=0.0,
        separate_rules=True,  # or the key "backbone" would switch those three off
        custom_keys={
            "backbone": dict(lr_mult="auto:backbone_lr_share"),
            "mixer.A_log": dict(lr_mult="auto:backbone_lr_share", decay_mult=0.0),
            "mixer.D": dict(decay_mult=0.0),
            "mixer.step_bias": dict(decay_mult=0.0),
        },
    ),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end="auto:warm_up"),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=False, begin="auto:warm_up"),
]
train_cfg = dict(type="IterBasedTrainLoop", max_iters="auto:steps", val_interval="auto:interval")
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
freeze_norm_statistics = "auto:frozen_statistics"
expects_pretrained = True
recipe = dict()  # what you fix, such as dict(size=320, steps=1000)
