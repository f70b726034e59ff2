# Table X as PGNet's own release trains by default: on DUTS-TR, and tested on HRSOD.
_base_ = "pgnet_fractalmamba-tiny_8xb2-32e_hrsod.py"

model = dict(cnn=dict(init_cfg=dict(checkpoint="timm:resnet18.tv_in1k")))
# PGNet states 0.03 and 5e-4, but its code also halves the loss.
optim_wrapper = dict(optimizer=dict(lr=0.015, weight_decay=1e-3))

data_root = "data"
duts = dict(img_path="DUTS-TR/DUTS-TR-Image", seg_map_path="DUTS-TR/DUTS-TR-Mask")
hrsod = dict(img_path="HRSOD_release/HRSOD_test", seg_map_path="HRSOD_release/HRSOD_test_mask")
train_dataloader = dict(dataset=dict(data_root=data_root, data_prefix=duts))
val_dataloader = test_dataloader = dict(dataset=dict(data_root=data_root, data_prefix=hrsod))
