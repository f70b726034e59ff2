# The template for your own pairs: inherit it, as examples/custom-change-detection.py explains.
_base_ = [
    "models/change-detector.py",
    "datasets/pairs.py",
    "schedules/change_20k.py",
    "runtime.py",
    "mmseg::_base_/default_runtime.py",
]

expects_pretrained = True
