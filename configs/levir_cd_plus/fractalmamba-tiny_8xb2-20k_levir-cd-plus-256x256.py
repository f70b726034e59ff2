# The paper's Table VI. LEVIR-CD+ has no validation split, so no checkpoint is chosen: the last
# one is scored on the test split, once.
_base_ = "../_base_/change_detection.py"

data_root = "data/LEVIR-CD+"
train_dataloader = dict(dataset=dict(data_root=data_root, official_size=("LEVIR-CD+", 637)))
test_dataloader = dict(
    dataset=dict(data_root=data_root, split="test", official_size=("LEVIR-CD+", 348))
)
val_dataloader = test_dataloader

# Longer than any run, which leaves the validation after the last step.
train_cfg = dict(val_interval=10**9)
default_hooks = dict(checkpoint=dict(save_best=None))
auto_scale_lr = dict(accumulate=True)
