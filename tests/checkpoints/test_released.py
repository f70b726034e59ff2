"""Files that earlier code wrote must always open. Never regenerate them."""

import json
from pathlib import Path

import torch
from mmengine.config import Config

from mmfractal.apis import load_model, train

from ..commands import open_checkpoint
from ..synthetic import write_class_folders

FORMAT_1 = Path(__file__).with_name("released") / "format_1.pth"


def test_format_1_gives_its_recorded_output():
    """It was trained and run with the unfused scan."""
    model, images = load_model(FORMAT_1), torch.arange(2 * 3 * 40 * 56).sin().view(2, 3, 40, 56)
    expected = json.loads(FORMAT_1.with_suffix(".json").read_text())
    found = {"logits": model(images), "corner": model.backbone(images)[0][0, :, -1, -1]}
    torch.testing.assert_close(found, {name: torch.tensor(x) for name, x in expected.items()})
    assert list(model.dataset_meta["classes"]) == ["ant", "bee", "cow"]


def test_format_1_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_folders(tmp_path / "data")
    config = Config(open_checkpoint(FORMAT_1)["config"])
    config.train_cfg.max_epochs = 3
    train(config, resume=FORMAT_1)
    moments = open_checkpoint(tmp_path / "run/epoch_3.pth")["optimizer"]["state"].values()
    assert {int(state["step"]) for state in moments} == {18}
