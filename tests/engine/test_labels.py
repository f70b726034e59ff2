"""Labels that would give a wrong number are refused."""

import json
import shutil

import numpy as np
import pytest
import torch

from ..commands import CONFIGS, open_checkpoint, refusal, run
from ..synthetic import offline_options, save, write_class_folders, write_example_data

ONE_STEP = ("--max-steps", 1, "--no-validate")


def test_a_renamed_class_folder_cannot_be_resumed(classifier, tmp_path, capsys):
    data = write_class_folders(tmp_path / "data", classes=("wasp", "bee", "cow"))
    command = ("train", classifier.config, "--data-root", data, "--work-dir", tmp_path / "run")
    message = refusal(capsys, *command, "--resume", classifier.work_dir / "epoch_1.pth")
    assert "label 0 was 'ant' and is 'bee'" in message


def test_a_checkpoint_with_its_classes_in_another_order_is_not_tested(task, tmp_path, capsys):
    checkpoint = open_checkpoint(task.checkpoint)
    names = checkpoint["meta"]["dataset_meta"]["classes"]
    checkpoint["meta"]["dataset_meta"] = {"classes": names[::-1]}
    torch.save(checkpoint, tmp_path / "other.pth")
    command = ("test", task.config, tmp_path / "other.pth", "--work-dir", tmp_path, "--cfg-options")
    # A classifier's data takes the checkpoint's order, unless the config names its own.
    own = f"test_dataloader.dataset.classes={list(names)}" if len(names) == 3 else "unused=0"
    assert f"label 0 was {names[-1]!r} and is {names[0]!r}" in refusal(capsys, *command, own)
    if len(names) == 3:
        run(*command, own, "check_classes=False")


@pytest.fixture
def refuses(tmp_path, capsys):
    def train(config, data, *options):
        folders = ("--data-root", data, "--work-dir", tmp_path / "run")
        message = refusal(capsys, "train", config, *folders, *ONE_STEP, *options)
        assert "nothing to tell apart" in message
        return message

    return train


def test_one_class_folder(classifier, tmp_path, refuses, capsys):
    data = write_class_folders(tmp_path / "data", classes=("ant",))
    assert "'ant'" in refuses(classifier.config, data)
    options = ("--data-root", data, "--out", tmp_path, "--workers", 0)
    assert "nothing to tell apart" in refusal(capsys, "check-data", classifier.config, *options)


def fill_masks(folder, value, shape):
    for path in folder.iterdir():
        save(np.full(shape, value, np.uint8), path)


def test_masks_of_one_class(segmentor, tmp_path, refuses):
    data = shutil.copytree(segmentor.data, tmp_path / "data")
    fill_masks(data / "annotations/validation", 3, (48, 64))  # the example trains on these
    assert "'sky'" in refuses(segmentor.config, data)


def test_pairs_that_changed_everywhere(small_config, pairs, tmp_path, refuses):
    data = shutil.copytree(pairs, tmp_path / "data")
    fill_masks(data / "train/label", 255, (64, 64))
    assert "'changed'" in refuses(small_config, data)


def test_masks_with_nothing_salient(tmp_path, refuses):
    config = CONFIGS / "examples/pgnet.py"
    data = write_example_data(config, tmp_path / "data")
    fill_masks(data / "ground_truth_mask", 0, (40, 56))
    assert "'background'" in refuses(config, data, *offline_options(config))


def test_detection_needs_an_object_and_one_category_is_enough(detector, tmp_path, refuses):
    data = shutil.copytree(detector.data, tmp_path / "data")
    file = data / "annotations/instances_val2017.json"  # the example trains on it
    content = json.loads(file.read_text())
    crowds = [entry | {"iscrowd": 1} for entry in content["annotations"]]
    file.write_text(json.dumps(content | {"annotations": crowds}))
    refuses(detector.config, data)
    people = [entry | {"category_id": 1} for entry in content["annotations"]]
    file.write_text(json.dumps(content | {"annotations": people}))
    run("train", detector.config, "--data-root", data, "--work-dir", tmp_path, *ONE_STEP)
