_base_ = [
    "../_base_/models/upernet.py",
    "mmseg::_base_/datasets/ade20k.py",
    "../_base_/schedules/ade20k_160k.py",
    "../_base_/runtime.py",
    "mmseg::_base_/default_runtime.py",
]

expects_pretrained = True
train_dataloader = dict(batch_size=2)
