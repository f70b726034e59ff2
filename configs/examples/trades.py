# TRADES for a CPU: fine-tunes the imagenette example, given as --cfg-options load_from=CHECKPOINT.
_base_ = "imagenette.py"

model = dict(type="mmfractal.TradesClassifier", beta=6.0, epsilon=8.0, train_steps=2)
metrics = [dict(type="Accuracy", topk=(1,)), dict(type="mmfractal.AttackedAccuracy")]
val_evaluator = test_evaluator = dict(_delete_=True, metrics=metrics)

optim_wrapper = dict(
    optimizer=dict(lr=1e-3),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1.0)), separate_rules=True),
)
param_scheduler = [dict(type="CosineAnnealingLR", eta_min_ratio=0.01, convert_to_iter_based=True)]
train_cfg = dict(max_epochs=2, val_interval=2)
default_hooks = dict(checkpoint=dict(save_best=None))
