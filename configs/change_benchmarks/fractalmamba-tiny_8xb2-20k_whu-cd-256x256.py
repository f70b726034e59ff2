# The recipe of LEVIR-CD+ on WHU-CD: its one scene, by window, or the usual repack of tiles.
_base_ = "../_base_/change_detection.py"

data_root = "data/WHU-CD"
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(data_root=data_root))
auto_scale_lr = dict(accumulate=True)
