_base_ = [
    "../_base_/models/classifier.py",
    "../_base_/datasets/imagenet.py",
    "../_base_/schedules/imagenet_300e.py",
    "../_base_/runtime.py",
    "mmpretrain::_base_/default_runtime.py",
]

custom_hooks = [dict(type="mmengine.EMAHook", momentum=1e-4, priority="ABOVE_NORMAL")]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2, save_best="accuracy/top1", rule="greater"))
