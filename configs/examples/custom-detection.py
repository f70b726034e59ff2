# Mask R-CNN for your own COCO-format data, at another size. It wants a GPU.
_base_ = "mmfractal::coco/mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco.py"

classes = ["boat", "pier"]
model = dict(
    backbone=dict(arch="nano"),
    neck=dict(in_channels=[48, 96, 192, 384]),
    roi_head=dict(
        bbox_head=dict(num_classes=len(classes)), mask_head=dict(num_classes=len(classes))
    ),
)
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(metainfo=dict(classes=classes))
)
auto_scale_lr = dict(accumulate=False)  # the paper's batch is for far more data
