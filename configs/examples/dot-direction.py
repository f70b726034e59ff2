# Each cell names the direction in which one dot lies. The answer does not depend on the distance.
_base_ = "nearest-dot.py"

train_dataloader = dict(dataset=dict(question="direction"))
val_dataloader = dict(dataset=dict(question="direction"))
test_dataloader = dict(dataset=dict(question="direction"))
