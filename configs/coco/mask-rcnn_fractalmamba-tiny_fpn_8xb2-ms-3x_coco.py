_base_ = "mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco.py"

resize = _base_.train_pipeline[2].transforms[0][0]
crop = _base_.train_pipeline[2].transforms[1][:2]
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True, with_mask=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="RandomChoice", transforms=[[resize], [*crop, resize]]),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))

train_cfg = dict(max_epochs=36)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, by_epoch=False, end=1000),
    dict(type="MultiStepLR", milestones=[27, 33], gamma=0.1),
]
