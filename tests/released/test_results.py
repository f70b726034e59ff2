"""Runs and studies that release 0.1.0 saved go on where they stopped. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from mmfractal.robustness import classifiers as tally

from ..commands import open_checkpoint, run
from ..robustness.studies import results
from ..synthetic import write_class_folders

HERE = Path(__file__).parent
CONFIG = """_base_ = "mmfractal::examples/digits.py"
backbone = dict(arch=dict(embed_dims=4, depths=(1, 1)), out_indices=(1,))
model = dict(backbone=backbone, head=dict(in_channels=8))
train_dataloader = dict(batch_size=8)
train_cfg = dict(max_epochs=4)
"""
GROUPINGS = {
    "gamma_named": "",
    "one_group": "optim_wrapper = dict(paramwise_cfg=None)",
    "gamma_decayed": "optim_wrapper = dict(paramwise_cfg=dict(_delete_=True, norm_decay_mult=0.0))",
}


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_folders(Path("data"))


@pytest.mark.parametrize("name", GROUPINGS)
def test_a_run_resumes_with_its_optimiser_groups(name):
    Path("mine.py").write_text(CONFIG + GROUPINGS[name])
    saved = HERE / f"{name}.pth"
    run("train", "mine.py", "--data-root", "data", "--work-dir", "run", "--resume", saved)
    before, after = (open_checkpoint(path)["optimizer"] for path in (saved, "run/epoch_4.pth"))

    def layout(optimiser):
        groups = [(group["params"], group["weight_decay"]) for group in optimiser["param_groups"]]
        shapes = {index: state["exp_avg"].shape for index, state in optimiser["state"].items()}
        return groups, shapes, optimiser.keys()

    assert layout(after) == layout(before)
    assert {int(state["step"]) for state in after["state"].values()} == {12}


def test_a_study_keeps_its_finished_passes(monkeypatch):
    stored = json.loads((HERE / "study.json").read_text())
    if not torch.__version__.startswith(stored["versions"]["torch"].rpartition(".")[0]):
        pytest.skip("a study knows its model by a text that is partly PyTorch's")
    Path("study").mkdir()
    shutil.copy(HERE / "study.json", "study")
    shutil.copy(HERE / "gamma_named.pth", "model.pth")
    monkeypatch.delattr(tally.ClassifierStudy, "run")
    options = ("--only", "drop", "--cfg-options", "drop_shares=0.5")
    run("robustness", "model.pth", "--data-root", "data", "--out", "study", *options)
    rows = [row for finished in stored["passes"].values() for row in finished["rows"]]
    assert results(Path("study")) == {tuple(row[:4]): round(row[4], 4) for row in rows}
