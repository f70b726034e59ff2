import json
import sys

import numpy as np
import pytest
from mmengine.config import Config
from PIL import Image

from mmfractal.apis import load_config, train
from mmfractal.engine.curves import Curves
from mmfractal.engine.curves_hook import CurvesHook
from mmfractal.utils.trackers import add_trackers

from ..commands import refusal
from .test_review import column, table


def curve(work_dir, name):
    rows = [row for row in table(max(work_dir.glob("*/curves.csv"))) if row["name"] == name]
    return dict(zip(column(rows, "step"), column(rows, "value"), strict=True))


def test_a_runs_curves_are_what_it_logged(classifier):
    lines = min(classifier.work_dir.glob("*/vis_data/scalars.json")).read_text().splitlines()
    logged = [json.loads(line) for line in lines]
    scores = [entry["accuracy/top1"] for entry in logged if "accuracy/top1" in entry]
    expected = dict(zip((6, 12), scores, strict=True))
    assert curve(classifier.work_dir, "accuracy/top1") == pytest.approx(expected, rel=1e-5)
    losses = curve(classifier.work_dir, "loss")
    assert list(losses) == list(range(1, 13))
    assert np.mean([losses[n] for n in range(1, 7)]) == pytest.approx(logged[0]["loss"], rel=1e-5)
    assert np.asarray(Image.open(max(classifier.work_dir.glob("*/curves.png")))).std() > 10


def test_a_resumed_run_plots_from_step_one_even_if_interrupted(detector, tmp_path, monkeypatch):
    def interrupt(hook, runner, **_):
        if runner.iter == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(CurvesHook, "before_train_iter", interrupt)
    config = load_config(detector.config, options={"work_dir": str(tmp_path)})
    with pytest.raises(KeyboardInterrupt):
        train(config, resume=detector.work_dir / "iter_2.pth", validate=False)
    whole = curve(detector.work_dir, "loss")
    assert curve(tmp_path, "loss") == {step: whole[step] for step in (1, 2, 3)}


def test_a_long_curve_is_bounded_and_keeps_its_shape(tmp_path):
    curves = Curves()
    for step in range(1, 20_001):
        curves.add("train", step, {"loss_$_{$": 3 * step})
        if step == 7_777:
            curves = Curves(curves.state())
    curves.add("val", step, {"matrix": np.eye(2), "text": "a", "zero": 0, "F1": np.float32(0.5)})
    assert len(curves.state()["train"]["loss_$_{$"]) <= 1000
    assert list(curves.state()["val"]) == ["zero", "F1"]
    curves.save(tmp_path / "log")
    steps, values = np.array(list(curve(tmp_path, "loss_$_{$").items())).T
    assert values == pytest.approx(3 * steps, rel=1e-5)
    assert len(steps) <= 500 and np.diff([0, *steps, 20_000]).max() < 120


def test_a_tracker_that_is_not_installed_is_named(classifier, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    flags = ("--work-dir", tmp_path, "--log", "wandb")
    assert "pip install wandb" in refusal(capsys, "train", classifier.config, *flags)


def test_a_tracker_joins_the_back_ends_and_keeps_its_options():
    own = [{"type": "LocalVisBackend"}, {"type": "MLflowVisBackend", "exp_name": "mine"}]
    config = Config({"visualizer": {"type": "DetLocalVisualizer", "vis_backends": own}})
    add_trackers(config, ["mlflow", "wandb", "wandb"])
    assert config.visualizer.type == "DetLocalVisualizer"
    assert config.visualizer.vis_backends == [*own, {"type": "WandbVisBackend"}]
