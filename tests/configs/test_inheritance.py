"""Shipped configs by name, and users' files that inherit them."""

import json

import numpy as np
import pytest
from mmengine.config import Config

from mmfractal.apis import load_config, load_model, predict, train
from mmfractal.errors import UserError
from mmfractal.utils.config_tree import dictionaries
from mmfractal.utils.shipped import find_config, portable_text, shipped_configs

from .. import synthetic
from ..commands import CONFIGS, refusal, run

COCO = "coco/mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco.py"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["digits", "digits.py", "examples/digits", "configs/examples/digits.py", "mmfractal::digits"],
)
def test_a_shipped_config_is_found_by_name(name):
    assert find_config(name) == CONFIGS / "examples/digits.py"


def test_a_users_file_comes_first(tmp_path):
    (tmp_path / "digits.py").touch()
    assert find_config("digits.py").resolve() == tmp_path / "digits.py"
    for missing in ("./upernet.py", "configs/retinanet.py"):
        with pytest.raises(UserError, match="no config file"):
            find_config(missing)


def test_listed_names_are_unambiguous(capsys):
    run("configs")
    for name in capsys.readouterr().out.split():
        assert find_config(name.rpartition("/")[2]) == CONFIGS / f"{name}.py"
    assert "Did you mean examples/imagenette" in refusal(capsys, "train", "imagenete")


def test_inheriting_by_prefix_changes_nothing(tmp_path):
    (tmp_path / "mine.py").write_text(f"_base_ = 'mmfractal::{COCO}'")
    assert Config.fromfile("mine.py").to_dict() == Config.fromfile(CONFIGS / COCO).to_dict()
    (tmp_path / "mine.py").write_text("_base_ = 'mmfractal::coco/absent.py'")
    with pytest.raises(UserError, match="no config file mmfractal::coco/absent"):
        load_config("mine.py")


def test_a_shown_config_means_the_same_anywhere(tmp_path):
    (tmp_path / "copy.py").write_text(portable_text(COCO))
    assert Config.fromfile("copy.py").to_dict() == Config.fromfile(CONFIGS / COCO).to_dict()
    assert not any('"../' in portable_text(name) for name in shipped_configs())


def boats(root):
    synthetic.write_coco(root, 3)
    for file in root.glob("annotations/*.json"):
        categories = [{"id": 1, "name": "boat"}, {"id": 2, "name": "pier"}]
        file.write_text(json.dumps(json.loads(file.read_text()) | {"categories": categories}))
    return root


def water(root):
    synthetic.write_ade20k(root, 2)
    for file in root.glob("annotations/*/*.png"):
        synthetic.save(np.tri(48, 64, dtype=np.uint8) * 255, file)
    return root


def shrunk(config):
    """To small images and few proposals, so that a CPU takes the step quickly."""
    for part in dictionaries(config._cfg_dict):
        for key in part.keys() & {"scale", "crop_size", "size"}:
            part[key] = 64 if isinstance(part[key], int) else (64, 64)
        for key, most in {"num": 8, "max_per_img": 8, "batch_size": 2, "num_workers": 0}.items():
            if part.get(key, 0) > most:
                part[key] = most
    return config


@pytest.mark.parametrize(
    ("name", "write", "classes"),
    [
        ("custom-classification", synthetic.write_class_folders, 3),
        ("custom-detection", boats, 2),
        ("custom-segmentation", water, 2),
        ("retinanet", lambda root: synthetic.write_coco(root, 3), 80),
    ],
)
def test_each_example_trains_and_predicts_from_a_users_folder(tmp_path, name, write, classes):
    """The manual's test does so for change detection."""
    data = write(tmp_path / "data")
    (tmp_path / "mine.py").write_text(portable_text(name))
    config = shrunk(load_config("mine.py", data_root=data))
    config.default_hooks.checkpoint.update(save_optimizer=False, save_best=None)
    train(config, max_steps=1)
    model = load_model("work_dirs/mine")
    assert len(model.dataset_meta["classes"]) == classes
    assert model.backbone.arch["embed_dims"] == 48
    [record] = predict(model, synthetic.save(synthetic.noise(40, 50), tmp_path / "a.jpg"), "out")
    assert (tmp_path / "out" / record["picture"]).is_file()
