# A small change detector for a CPU. It learns from six scenes of LEVIR-CD, from scratch, and its
# last checkpoint is scored on three others.
_base_ = "../_base_/change_detection_small.py"

data_root = "data/LEVIR-CD"
train_dataloader = dict(
    dataset=dict(
        data_root=data_root, names=["train_1", "train_14", "val_1", "test_2", "test_7", "test_8"]
    )
)
test_dataloader = dict(
    dataset=dict(data_root=data_root, split="test", names=["test_10", "test_11", "test_12"])
)
val_dataloader = test_dataloader

train_cfg = dict(val_interval=10**9)
default_hooks = dict(checkpoint=dict(save_best=None))
