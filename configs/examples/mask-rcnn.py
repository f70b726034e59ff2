# A small Mask R-CNN for a CPU. It trains on the first 8 images of COCO's validation split and is
# scored on the same 8: a check that everything fits together, not a measure of accuracy.
_base_ = "../coco/mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco.py"

width = 64
model = dict(
    backbone=dict(arch=dict(_delete_=True, embed_dims=32, depths=(1, 1, 2, 1)), drop_path_rate=0.0),
    neck=dict(in_channels=[32, 64, 128, 256], out_channels=width),
    rpn_head=dict(in_channels=width, feat_channels=width, anchor_generator=dict(scales=[3])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=width, finest_scale=28),
        bbox_head=dict(in_channels=width, fc_out_channels=256),
        mask_roi_extractor=dict(out_channels=width, finest_scale=28),
        mask_head=dict(in_channels=width, conv_out_channels=width, num_convs=2),
    ),
    train_cfg=dict(
        rpn_proposal=dict(nms_pre=300, max_per_img=200),
        rcnn=dict(sampler=dict(num=96)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=200)),
)

resize = dict(type="Resize", scale=(320, 256), keep_ratio=True)
annotations = dict(type="LoadAnnotations", with_bbox=True, with_mask=True)
meta_keys = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "instances")
train_pipeline = [dict(type="LoadImageFromFile"), annotations, resize, dict(type="PackDetInputs")]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    resize,
    dict(type="PackDetInputs", meta_keys=meta_keys),
]
images = dict(
    ann_file="annotations/instances_val2017.json",
    data_prefix=dict(img="val2017/"),
    filter_cfg=None,
    indices=8,
)
train_dataloader = dict(
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type="InfiniteSampler"),
    dataset=dict(**images, pipeline=train_pipeline),
)
val_dataloader = dict(
    num_workers=0, persistent_workers=False, dataset=dict(**images, pipeline=test_pipeline)
)
test_dataloader = val_dataloader
# Without a file, the ground truth is that of the 8 images alone.
val_evaluator = dict(ann_file=None)
test_evaluator = val_evaluator

train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=1000, val_interval=250)
optim_wrapper = dict(optimizer=dict(lr=1e-3), clip_grad=dict(max_norm=5.0))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.01, by_epoch=False, begin=50),
]
auto_scale_lr = dict(base_batch_size=2, accumulate=False)
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=250))
log_processor = dict(by_epoch=False)
expects_pretrained = False
allow_repeats = True
randomness = dict(seed=0)
