# A change detector for your own pairs, small enough for a CPU. For the paper's model on a GPU,
# inherit "mmfractal::_base_/change_detection.py" instead.
_base_ = "mmfractal::_base_/change_detection_small.py"

folders = ("before", "after", "masks")  # under --data-root, or under its train/ and val/
# One value for each band. `mmfractal check-data` measures them.
mean = [820, 940, 870, 2600]
std = [310, 330, 420, 760]

model = dict(backbone=dict(in_channels=len(mean)), data_preprocessor=dict(mean=mean, std=std))
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(folders=folders))
