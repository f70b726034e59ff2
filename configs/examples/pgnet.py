# A small PGNet for a CPU: the first 45 pairs of ECSSD train it, and the next 15 score it. So few
# teach no features, so its ResNet-18 is frozen at ImageNet's weights, which it downloads with timm.
_base_ = "../hrsod/pgnet_fractalmamba-tiny_8xb2-32e_hrsod.py"

model = dict(
    backbone=dict(arch=dict(_delete_=True, embed_dims=16, depths=(1, 1, 1, 1)), drop_path_rate=0.0),
    cnn=dict(frozen_stages=4),
    backbone_size=64,
    channels=16,
    train_sizes=(),
)
expects_pretrained = False

train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[3].scale = test_pipeline[1].scale = (160, 160)
train_pipeline[2].share = 0.3
train_pipeline.insert(5, dict(type="PhotoMetricDistortion"))
folders = dict(
    data_root="data/ECSSD", data_prefix=dict(img_path="images", seg_map_path="ground_truth_mask")
)
train_dataloader = dict(
    batch_size=9,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(**folders, indices=45, pipeline=train_pipeline),
)
val_dataloader = test_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    dataset=dict(**folders, indices=list(range(45, 60)), pipeline=test_pipeline),
)

optim_wrapper = dict(
    _delete_=True,
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys={"mixer.A_log": dict(decay_mult=0.0)}),
)
param_scheduler = _base_.param_scheduler
param_scheduler[0].end = param_scheduler[1].begin = 5
train_cfg = dict(max_epochs=60, val_interval=60)
auto_scale_lr = dict(base_batch_size=9, accumulate=False)
default_hooks = dict(checkpoint=dict(interval=20))
randomness = dict(seed=0)
