import json
import subprocess
import sys

import pytest

from mmfractal.cli import main

from ..commands import CONFIGS, open_checkpoint, run
from ..synthetic import SMALL_EXAMPLES, offline_options, write_class_folders, write_example_data


def test_the_classes_come_from_the_data(classifier):
    checkpoint = open_checkpoint(classifier.checkpoint)
    assert checkpoint["meta"]["dataset_meta"]["classes"] == ("ant", "bee", "cow")
    assert checkpoint["state_dict"]["head.fc.weight"].shape == (3, 64)


def test_the_log_names_the_back_end(classifier):
    assert "Scan back end: cpu" in next(classifier.work_dir.glob("*/*.log")).read_text()


def test_the_dumped_config_reproduces_the_validation_score(classifier, tmp_path):
    dumped, out = classifier.work_dir / "tiny.py", tmp_path / "metrics.json"
    run("test", dumped, classifier.checkpoint, "--work-dir", tmp_path, "--out", out)
    last = next(classifier.work_dir.glob("*/vis_data/scalars.json")).read_text().splitlines()[-1]
    assert json.loads(out.read_text())["accuracy/top1"] == json.loads(last)["accuracy/top1"]


def test_a_classifier_learns_its_data(tmp_path):
    data, out = write_class_folders(tmp_path / "data", train=32, val=8), tmp_path / "metrics.json"
    common = (CONFIGS / "examples/digits.py", "--data-root", data, "--work-dir", tmp_path)
    run("train", *common, "--cfg-options", "train_cfg.max_epochs=5")
    run("test", common[0], tmp_path / "epoch_5.pth", *common[1:], "--out", out)
    assert json.loads(out.read_text())["accuracy/top1"] == 100


def test_fine_tuning_on_other_classes_keeps_the_backbone(classifier, tmp_path, capsys):
    data = write_class_folders(tmp_path / "data", classes=("x", "y"))
    options = (f"load_from={classifier.checkpoint}", "optim_wrapper.optimizer.lr=0.0")
    arguments = ("--data-root", data, "--work-dir", tmp_path, "--max-steps", 1)
    run("train", classifier.config, *arguments, "--cfg-options", *options)
    assert "new for other classes: head.fc.weight" in capsys.readouterr().out
    old, new = (
        open_checkpoint(p)["state_dict"] for p in (classifier.checkpoint, tmp_path / "iter_1.pth")
    )
    assert len(new["head.fc.weight"]) == 2
    assert new["backbone.stem.0.conv.weight"].equal(old["backbone.stem.0.conv.weight"])


def test_show_dir_gets_a_picture_of_each_sample(task, tmp_path):
    run(
        "test",
        task.config,
        task.checkpoint,
        "--work-dir",
        tmp_path,
        "--show-dir",
        tmp_path / "show",
    )
    pictures = [path for path in (tmp_path / "show").rglob("*") if path.suffix in (".png", ".jpg")]
    assert len(pictures) == (9 if "epoch" in task.checkpoint.name else 5)


def test_tta_runs_every_scale_and_flip(segmentor, tmp_path, monkeypatch):
    from mmfractal.nn import FractalMamba

    sides, forward = [], FractalMamba.forward
    monkeypatch.setattr(
        FractalMamba, "forward", lambda m, x: sides.append(x.shape[-1]) or forward(m, x)
    )
    out = tmp_path / "metrics.json"
    run(
        "test",
        segmentor.config,
        segmentor.checkpoint,
        "--work-dir",
        tmp_path,
        "--tta",
        "--out",
        out,
    )
    assert sides == 5 * [96, 96, 128, 128, 160, 160]
    assert "mIoU" in json.loads(out.read_text())


@pytest.mark.parametrize("path", SMALL_EXAMPLES, ids=lambda path: path.stem)
def test_each_example_takes_a_step(path, tmp_path):
    write_example_data(path, tmp_path / "data")
    arguments = ("--data-root", tmp_path / "data", "--work-dir", tmp_path, "--no-validate")
    run("train", path, *arguments, *offline_options(path), "--max-steps", 1)
    assert open_checkpoint(tmp_path / "iter_1.pth")["meta"]["iter"] == 1


def test_doctor_passes_and_names_a_broken_package(capsys, monkeypatch):
    run("doctor")
    assert "Scan on cpu" in capsys.readouterr().out
    monkeypatch.setitem(sys.modules, "mmseg.models", None)
    assert main(["doctor"]) == 1
    assert "fix: pip install mmsegmentation" in capsys.readouterr().out


def test_help_imports_no_torch():
    code = "import sys, mmfractal.cli as c; c.build_parser().format_help(); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
