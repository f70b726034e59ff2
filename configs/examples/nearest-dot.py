# Each cell names the nearest of four dots, which takes the scan's state. It needs no data.
# This is the protocol of `mmfractal replicate`: see docs/measurements.md before changing it.
_base_ = ["../_base_/runtime.py", "mmseg::_base_/default_runtime.py"]

model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="SegDataPreProcessor", size_divisor=1),
    backbone=dict(
        type="mmfractal.FractalMamba",
        arch=dict(embed_dims=32, depths=(2,)),
        in_channels=4,
        out_indices=(0,),
    ),
    # One linear layer, so that all context comes from the backbone.
    decode_head=dict(
        type="FCNHead",
        in_channels=32,
        channels=32,
        num_convs=0,
        concat_input=False,
        dropout_ratio=0.0,
        num_classes=4,
    ),
    test_cfg=dict(mode="whole"),
)

dots = dict(
    type="mmfractal.Dots", question="nearest", size=64, pipeline=[dict(type="PackSegInputs")]
)
in_order = dict(type="DefaultSampler", shuffle=False)
train_dataloader = dict(batch_size=8, sampler=in_order, dataset=dict(**dots, length=8000, seed=0))
val_dataloader = dict(batch_size=8, sampler=in_order, dataset=dict(**dots, length=200, seed=1000))
test_dataloader = dict(batch_size=1, sampler=in_order, dataset=dict(**dots, length=100, seed=2000))
val_evaluator = dict(type="IoUMetric")
test_evaluator = val_evaluator

train_cfg = dict(type="IterBasedTrainLoop", max_iters=1000, val_interval=500)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=5e-3, weight_decay=0.01))
param_scheduler = [dict(type="OneCycleLR", eta_max=5e-3, by_epoch=False)]
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=100, log_metric_by_epoch=False),
    checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=1000),
)
randomness = dict(seed=0)
