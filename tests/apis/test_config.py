import pytest

from mmfractal.apis import load_config

from ..commands import CONFIGS, derive_config

COCO = "coco/mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco.py"


@pytest.mark.parametrize("how", [{"data_root": "/new"}, {"options": {"data_root": "/new"}}])
def test_data_root_reaches_every_loader_and_evaluator(how):
    config = load_config(CONFIGS / COCO, **how)
    for split in ("train", "val", "test"):
        assert config[f"{split}_dataloader"].dataset.data_root == "/new"
    for split in ("val", "test"):
        assert config[f"{split}_evaluator"].ann_file == "/new/annotations/instances_val2017.json"


def test_data_root_reaches_wrapped_data_sets_and_absolute_paths(tmp_path):
    text = """
inner = dict(_base_.train_dataloader.dataset, data_root="/old", ann_file="/old/a.json")
train_dataloader = dict(dataset=dict(_delete_=True, type="RepeatDataset", times=2, dataset=inner))
"""
    config = load_config(derive_config(tmp_path / "c.py", COCO, text), data_root="/new")
    inner = config.train_dataloader.dataset.dataset
    assert (inner.data_root, inner.ann_file) == ("/new", "/new/a.json")


def test_options_win_over_data_root():
    options = {"val_dataloader.dataset.data_root": "/other"}
    config = load_config(CONFIGS / COCO, data_root="/new", options=options)
    assert config.val_dataloader.dataset.data_root == "/other"
