# The recipe of LEVIR-CD+ on SYSU-CD, whose validation split chooses the best checkpoint.
_base_ = "../_base_/change_detection.py"

data_root = "data/SYSU-CD"
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(data_root=data_root))
auto_scale_lr = dict(accumulate=True)
