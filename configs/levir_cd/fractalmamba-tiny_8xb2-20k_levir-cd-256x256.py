# The recipe of LEVIR-CD+ on LEVIR-CD, whose validation split chooses the best checkpoint.
_base_ = "../_base_/change_detection.py"

data_root = "data/LEVIR-CD"
train_dataloader = dict(dataset=dict(data_root=data_root, official_size=("LEVIR-CD", 445)))
val_dataloader = dict(dataset=dict(data_root=data_root, official_size=("LEVIR-CD", 64)))
test_dataloader = dict(dataset=dict(data_root=data_root, official_size=("LEVIR-CD", 128)))
auto_scale_lr = dict(accumulate=True)
