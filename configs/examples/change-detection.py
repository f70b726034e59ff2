# A small change detector for a CPU. It learns from six scenes of LEVIR-CD, from scratch, and its
# last checkpoint is scored on three others.
_base_ = "../_base_/change_detection.py"

model = dict(
    backbone=dict(
        arch=dict(_delete_=True, embed_dims=32, depths=(1, 1, 1)),
        out_indices=(0, 1, 2),
        drop_path_rate=0.0,
    ),
    decode_head=dict(
        in_channels=[32, 64, 128],
        channels=32,
        drop_path_rate=0.0,
        loss_decode=dict(changed_weight=2.0),
    ),
    test_cfg=dict(tile=256),
)

train_pipeline = [
    dict(type="mmfractal.LoadPair", cache=True),
    dict(type="RandomCrop", crop_size=(128, 128), cat_max_ratio=0.98),
    dict(type="RandomFlip", prob=0.5),
    dict(type="mmfractal.RandomQuarterTurn"),
    # Strong, because the six scenes look alike, and others were taken in very different light.
    dict(type="mmfractal.JitterDates", brightness=0.4, contrast=0.7, saturation=1.0, tint=0.12),
    dict(type="mmfractal.PackPair"),
]
data_root = "data/LEVIR-CD"
train_dataloader = dict(
    batch_size=4,
    num_workers=0,
    dataset=dict(
        data_root=data_root,
        names=["train_1", "train_14", "val_1", "test_2", "test_7", "test_8"],
        pipeline=train_pipeline,
    ),
)
test_dataloader = dict(
    num_workers=0,
    dataset=dict(data_root=data_root, split="test", names=["test_10", "test_11", "test_12"]),
)
val_dataloader = test_dataloader

train_cfg = dict(max_iters=2500, val_interval=10**9)
optim_wrapper = dict(optimizer=dict(lr=2e-3, weight_decay=0.05), clip_grad=dict(max_norm=1.0))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=100),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False, begin=100),
]
auto_scale_lr = dict(base_batch_size=4)
default_hooks = dict(checkpoint=dict(save_best=None))
expects_pretrained = False
randomness = dict(seed=0)
