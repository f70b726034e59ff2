import json

import numpy as np
import pytest
from torch import nn

from mmfractal.apis import load_config, load_model, predict
from mmfractal.registry import TASKS

from ..commands import refusal, run
from ..synthetic import save

CONFIG = """
_base_ = "mmfractal::_base_/runtime.py"
custom_imports = dict(imports=["tests.tasks.brightness"])
default_scope = "mmengine"
model = dict(type="mmfractal.LightMeter")
test_pipeline = [dict(type="LoadImageFromFile"), dict(type="mmfractal.PackLevel")]
train_dataloader = dict(
    batch_size=3,
    sampler=dict(type="DefaultSampler"),
    dataset=dict(type="mmfractal.NamedLevels", data_root="levels", pipeline=test_pipeline),
)
train_cfg = dict(by_epoch=True, max_epochs=12)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.25))
default_hooks = dict(checkpoint=dict(type="CheckpointHook", interval=12))
"""


@pytest.mark.parametrize(
    ("config", "task"),
    [
        ("imagenette", "Classification"),
        ("examples/trades", "Classification"),
        ("retinanet", "Detection"),
        ("examples/upernet", "Segmentation"),
        ("change-detection", "ChangeDetection"),
        ("pgnet", "Saliency"),
    ],
)
def test_a_config_finds_its_task(config, task):
    assert type(TASKS.of_config(load_config(config))).__name__ == task


def test_a_model_that_no_task_claims_gets_the_defaults():
    assert type(TASKS.of(nn.Identity())).__name__ == "Task"


def test_a_task_from_outside_checks_trains_and_predicts(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "meter.py").write_text(CONFIG)
    for name, level in (("40", 40), ("90", 90), ("200", 200), ("dusk", 10)):
        save(np.full((8, 8, 3), level, np.uint8), tmp_path / f"levels/{name}.png")
    for command in (("check-data", "meter.py", "--workers", 0), ("train", "meter.py")):
        assert "dusk.png is not named after its level" in refusal(capsys, *command)

    (tmp_path / "levels/dusk.png").rename("dusk.png")
    run("check-data", "meter.py", "--workers", 0, "--out", "check")
    assert json.loads((tmp_path / "check/data.json").read_text())["train"]["readable"] == 3
    assert (tmp_path / "check/samples.png").is_file()
    run("train", "meter.py")
    run("predict", "work_dirs/meter", "dusk.png", "--config", "meter.py", "--out", "results")
    assert "dusk.png has level 10\n" in capsys.readouterr().out
    assert (tmp_path / "results/pictures/dusk.jpg").is_file()
    [record] = predict(load_model("work_dirs/meter"), "levels/90.png", "more")
    assert record["level"] == pytest.approx(90, abs=0.1)
