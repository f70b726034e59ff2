"""Each mistake ends in one message that names it, and no checkpoint."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision

from ..commands import derive_config, open_checkpoint, refusal, run
from ..synthetic import noise, save


@pytest.fixture
def fails(tmp_path, capsys):
    def train(task, *arguments):
        message = refusal(capsys, "train", task.config, "--work-dir", tmp_path / "run", *arguments)
        assert not list(tmp_path.glob("run/*.pth"))
        return message

    return train


@pytest.fixture
def copy(tmp_path):
    return lambda task: shutil.copytree(task.data, tmp_path / "data")


def test_a_missing_data_folder(task, fails, tmp_path):
    assert f"no folder {tmp_path / 'absent'}" in fails(task, "--data-root", tmp_path / "absent")


def test_an_empty_data_folder(task, fails, tmp_path):
    (tmp_path / "empty").mkdir()
    assert str(tmp_path / "empty") in fails(task, "--data-root", tmp_path / "empty")


@pytest.mark.parametrize(
    ("name", "head", "count"),
    [
        ("classifier", "head", 3),
        ("detector", "roi_head.mask_head", 80),
        ("segmentor", "auxiliary_head", 150),
    ],
)
def test_a_wrong_class_count(request, fails, name, head, count):
    message = fails(request.getfixturevalue(name), "--cfg-options", f"model.{head}.num_classes=7")
    assert f"model.{head}.num_classes is 7, but the data has {count} classes" in message


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("model.backbone.curve=peano", "peano"),
        ("model.backbone.size=3", "size"),
        ("optim_wrapper.optimizer.type=Adan2", "Adan2"),
        ("load_from=absent.pth", "no checkpoint file absent.pth"),
    ],
)
def test_a_wrong_option(classifier, fails, option, cause):
    assert cause in fails(classifier, "--cfg-options", option)


def test_a_missing_config_or_checkpoint(classifier, capsys):
    assert "no config file a.py" in refusal(capsys, "train", "a.py")
    assert "no checkpoint file a.pth" in refusal(capsys, "test", classifier.config, "a.pth")
    assert "is a checkpoint" in refusal(capsys, "test", classifier.checkpoint, classifier.config)


def test_a_checkpoint_of_another_size(classifier, capsys, tmp_path):
    options = ("model.backbone.arch.embed_dims=16", "model.head.in_channels=128")
    command = ("test", classifier.config, classifier.checkpoint, "--work-dir", tmp_path)
    assert "another size" in refusal(capsys, *command, "--cfg-options", *options)


def test_test_data_of_other_classes(classifier, copy, capsys, tmp_path):
    data = copy(classifier)
    (data / "val/cow").rename(data / "val/dog")
    command = ("test", classifier.config, classifier.checkpoint, "--work-dir", tmp_path)
    assert "classes that the model does not: 'dog'" in refusal(
        capsys, *command, "--data-root", data
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_an_unreadable_image(classifier, copy, fails, workers):
    data = copy(classifier)
    (data / "train/bee/3.png").write_bytes(b"<html>")
    option = f"train_dataloader.num_workers={workers}"
    message = fails(classifier, "--data-root", data, "--cfg-options", option)
    assert message.startswith(f"Cannot read the image {data / 'train/bee/3.png'}")


def test_a_missing_detection_image(detector, copy, fails):
    data = copy(detector)
    (data / "val2017/4.jpg").unlink()
    assert "4.jpg is missing" in fails(detector, "--data-root", data)


def test_a_detection_image_of_another_size(detector, copy, fails):
    data = copy(detector)
    save(noise(32, 42), data / "val2017/4.jpg")
    assert "4.jpg is 42x32 pixels, but its annotation is 84x64" in fails(
        detector, "--data-root", data
    )


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda c: c["annotations"][0].update(category_id=99), "of 1.jpg has category_id 99"),
        (lambda c: c["annotations"][1]["segmentation"].update(size=[3, 3]), "mask of size [3, 3]"),
        (lambda c: c.update(categories=c["categories"][:2]), "names 80 classes, and"),
    ],
)
def test_wrong_annotations(detector, copy, fails, edit, cause):
    path = copy(detector) / "annotations/instances_val2017.json"
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))
    assert cause in fails(detector, "--data-root", path.parents[1])


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.full((48, 64), 151, np.uint8), "4.png holds 151, outside the classes 1 to 150"),
        (np.full((48, 64), 257, np.uint16), "4.png holds 257"),
        (np.ones((24, 32), np.uint8), "4.png is 32x24"),
        (noise(48, 64), "4.png holds colours"),
        (None, "has no mask for 4"),
    ],
)
def test_a_wrong_mask(segmentor, copy, fails, mask, cause):
    path = copy(segmentor) / "annotations/validation/4.png"
    path.unlink() if mask is None else save(mask, path)
    assert cause in fails(segmentor, "--data-root", path.parents[2])


@pytest.mark.parametrize(
    ("name", "option", "cause"),
    [
        ("segmentor", "train_dataloader.batch_size=1", "at least 2"),
        ("classifier", "train_cfg.val_interval=0", "at least 1"),
        ("classifier", "optim_wrapper.dtype=bf16", "float16 or bfloat16"),
    ],
)
def test_an_option_that_cannot_work(request, fails, name, option, cause):
    assert cause in fails(request.getfixturevalue(name), "--amp", "--cfg-options", option)


def test_resuming_with_another_learning_rate(classifier, fails):
    options = ("--cfg-options", "optim_wrapper.optimizer.lr=1e-6")
    assert "another lr" in fails(
        classifier, "--resume", classifier.work_dir / "epoch_1.pth", *options
    )


def test_coco_with_a_bom_and_no_iscrowd_is_scored(detector, copy, tmp_path):
    root = copy(detector)
    file = root / "annotations/instances_val2017.json"
    file.write_text(file.read_text().replace('"iscrowd": 0, ', ""), encoding="utf-8-sig")
    options = ("--data-root", root, "--work-dir", tmp_path, "--out", tmp_path / "scores.json")
    run("test", detector.config, detector.checkpoint, *options)
    assert json.loads((tmp_path / "scores.json").read_text())["coco/bbox_mAP"] >= 0


def test_a_toolboxs_backbone_takes_only_its_own_weights(classifier, fails, tmp_path):
    resnet = torchvision.models.resnet18().state_dict()
    torch.save(resnet, tmp_path / "resnet.pth")
    text = """model = dict(
    backbone=dict(_delete_=True, type="ResNet", depth=18, num_stages=1, strides=[1], dilations=[1],
    out_indices=[0], frozen_stages=0))"""
    task = SimpleNamespace(config=derive_config(tmp_path / "c.py", classifier.config, text))
    assert "missing from it: conv1.weight" in fails(task, "--pretrained", classifier.checkpoint)
    options = ("--pretrained", tmp_path / "resnet.pth", "--max-steps", 1, "--no-validate")
    run("train", task.config, "--work-dir", tmp_path, *options)
    trained = open_checkpoint(tmp_path / "iter_1.pth")["state_dict"]
    torch.testing.assert_close(trained["backbone.conv1.weight"], resnet["conv1.weight"])
