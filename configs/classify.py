# A classifier for a folder of photos, in class folders or with a CSV. See docs/training.md.
_base_ = [
    "_base_/models/classifier.py",
    "_base_/schedules/auto.py",
    "_base_/runtime.py",
    "mmpretrain::_base_/default_runtime.py",
]

recipe_choices = dict(
    backbone="timm:convnext_atto.d2_in1k",
    arch=dict(embed_dims=32, depths=(1, 1, 2, 1)),
    size=224,
    framing="pad",
    flip=0.0,
    batch_size=16,
    lr=2e-3,
    backbone_lr_share=0.02,
    effort=70,
    validations=2,
    workers=0,
    layout=None,
    columns=None,
    image_folder=None,
    on_gpu=dict(
        backbone="fractalmamba-tiny",
        arch="nano",
        batch_size=32,
        effort=500,
        validations=10,
        workers=8,
    ),
    from_scratch=dict(size=64, batch_size=32, backbone_lr_share=1.0, effort=1500, validations=5),
    from_scratch_on_gpu=dict(size=224, batch_size=128, lr=1e-3, effort=10000, validations=10),
    frozen=dict(lr=5e-3),
)

data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)
model = dict(
    backbone=dict(arch="auto:arch", drop_path_rate=0.0),
    head=dict(init_cfg=dict(std=0.001)),  # so that the first steps do not disturb the backbone
    train_cfg=None,  # mixup pays off only in long runs
)

square = dict(type="mmfractal.FitSquare", scale="auto:size", framing="auto:framing")
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(**square, shrink=0.2),
    dict(type="RandomFlip", prob="auto:flip"),
    dict(type="PackInputs"),
]
test_pipeline = [dict(type="LoadImageFromFile"), square, dict(type="PackInputs")]
photos = dict(
    type="mmfractal.ImageFolder",
    data_root="data/photos",
    splits_train=True,
    layout="auto:layout",
    columns="auto:columns",
    image_folder="auto:image_folder",
)
loader = dict(
    batch_size="auto:batch_size",
    num_workers="auto:workers",
    collate_fn=dict(type="default_collate"),
)
train_dataloader = dict(
    **loader,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(**photos, split="train", pipeline=train_pipeline),
)
scoring = dict(**loader, sampler=dict(type="DefaultSampler", shuffle=False))
val_dataloader = dict(**scoring, dataset=dict(**photos, split="val", pipeline=test_pipeline))
test_dataloader = dict(**scoring, dataset=dict(**photos, split="test", pipeline=test_pipeline))
val_evaluator = test_evaluator = dict(type="Accuracy", topk=(1, 5))
del square, photos, loader, scoring

default_hooks = dict(
    logger=dict(interval=10, log_metric_by_epoch=False),
    checkpoint=dict(
        by_epoch=False,
        interval="auto:interval",
        max_keep_ckpts=1,
        save_best="accuracy/top1",
        rule="greater",
    ),
)
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
