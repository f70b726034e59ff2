# ChangeMamba's protocol: the best kappa of 40 evaluations on the test split. A score chosen in
# this way is optimistic. Use it only to compare with others that were.
_base_ = "fractalmamba-tiny_8xb2-20k_levir-cd-plus-256x256.py"

train_cfg = dict(val_interval=500)
default_hooks = dict(checkpoint=dict(save_best="test/kappa"))
