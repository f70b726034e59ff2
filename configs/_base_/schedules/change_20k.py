# The paper's optimiser and batch, for ChangeMamba's 20,000 steps at a constant rate.
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=5e-3),
    paramwise_cfg=dict(custom_keys={}),
)
auto_scale_lr = dict(enable=False, base_batch_size=16)
train_cfg = dict(type="IterBasedTrainLoop", max_iters=20000, val_interval=500)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=False),
    checkpoint=dict(
        type="CheckpointHook",
        by_epoch=False,
        interval=500,
        max_keep_ckpts=2,
        save_best="val/F1",
        rule="greater",
    ),
    visualization=dict(type="mmfractal.ChangeVisualizationHook"),
)
