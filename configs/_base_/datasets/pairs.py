# ChangeMamba's augmentation. Pairs are scored at their own size.
train_pipeline = [
    dict(type="mmfractal.LoadPair"),
    dict(type="RandomCrop", crop_size=(256, 256), cat_max_ratio=0.75),
    dict(type="RandomFlip", prob=0.5, direction="horizontal"),
    dict(type="RandomFlip", prob=0.5, direction="vertical"),
    dict(type="mmfractal.RandomQuarterTurn", turns=(1, 2, 3)),
    dict(type="mmfractal.PackPair"),
]
test_pipeline = [dict(type="mmfractal.LoadPair"), dict(type="mmfractal.PackPair")]

_pairs = dict(type="mmfractal.ChangeDataset", data_root="data/pairs")
_in_order = dict(batch_size=1, num_workers=2, sampler=dict(type="DefaultSampler", shuffle=False))
train_dataloader = dict(
    batch_size=2,
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(**_pairs, split="train", pipeline=train_pipeline),
)
val_dataloader = dict(**_in_order, dataset=dict(**_pairs, split="val", pipeline=test_pipeline))
test_dataloader = dict(**_in_order, dataset=dict(**_pairs, split="test", pipeline=test_pipeline))
val_evaluator = dict(type="mmfractal.ChangeMetric")
test_evaluator = val_evaluator
del _pairs, _in_order
