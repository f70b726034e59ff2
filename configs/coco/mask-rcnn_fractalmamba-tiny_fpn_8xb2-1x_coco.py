_base_ = [
    "../_base_/models/mask-rcnn.py",
    "mmdet::_base_/datasets/coco_instance.py",
    "../_base_/schedules/coco_1x.py",
    "../_base_/runtime.py",
    "mmdet::_base_/default_runtime.py",
]

expects_pretrained = True
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2, save_best="coco/bbox_mAP", rule="greater"))

# Swin's own 1x trains at several scales, as its 3x does. MMDetection's port of it has one.
resize = dict(
    type="RandomChoiceResize",
    scales=[(side, 1333) for side in range(480, 801, 32)],
    keep_ratio=True,
)
crop = [
    dict(
        type="RandomChoiceResize", scales=[(400, 1333), (500, 1333), (600, 1333)], keep_ratio=True
    ),
    dict(
        type="RandomCrop",
        crop_type="absolute_range",
        crop_size=(384, 600),
        allow_negative_crop=True,
    ),
]
train_pipeline = _base_.train_pipeline
train_pipeline[2] = dict(type="mmfractal.RandomScale", transforms=[[resize], [*crop, resize]])
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
del resize, crop  # an inheriting config's variables of these names would merge with them
