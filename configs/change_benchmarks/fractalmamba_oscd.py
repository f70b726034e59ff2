# OSCD's 13 bands. This is the recipe `change`, which measures their statistics and sizes the model.
_base_ = "../change.py"

recipe_choices = dict(backbone=None, on_gpu=dict(backbone=None))  # from scratch
data_root = "data/OSCD"
train_dataloader = val_dataloader = test_dataloader = dict(
    dataset=dict(type="mmfractal.OSCD", data_root=data_root)
)
