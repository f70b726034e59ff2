"""A user's subclass of the backbone, and a mixer of theirs, through every command."""

import csv
from pathlib import Path

import pytest
import torch
from mmengine.registry import MODELS
from torch import nn

from mmfractal.apis import load_config, load_model
from mmfractal.models import FractalMamba

from ..commands import assert_same_training_state, derive_config, open_checkpoint, refusal, run


@MODELS.register_module()
class Gated(FractalMamba):
    """It hides its options, chooses one in its code, and has a weight of its own."""

    def __init__(self, **options):
        super().__init__(**{"rope": "2d"} | options)
        self.gate = nn.Parameter(torch.ones(()))

    def forward(self, images):
        return tuple(self.gate * x for x in super().forward(images))


@MODELS.register_module()
class ChannelMixer(nn.Module):
    def __init__(self, dim, bias):
        super().__init__()
        self.out_proj = nn.Linear(dim, dim, bias)  # as the stock mixer names one of its layers

    def forward(self, x):
        return self.out_proj(x)


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_backbone(classifier, options):
    return derive_config(Path("mine.py"), classifier.config, f"model = dict(backbone={options})")


def test_a_subclass_resumes_is_tested_and_shares_a_sweep_with_its_baseline(classifier, capsys):
    config = with_backbone(classifier, {"type": "Gated"})
    run("train", config, "--work-dir", "whole")
    run("train", config, "--work-dir", "cut", "--max-steps", 6)
    run("train", config, "--work-dir", "cut", "--resume")
    assert_same_training_state("whole/epoch_2.pth", "cut/epoch_2.pth")
    run("test", config, "whole")
    other = ("--cfg-options", "model.backbone.rope=fractal")
    assert "rope 2d -> fractal" in refusal(capsys, "test", config, "whole", *other)

    data = ("--data-root", classifier.data, "--sizes", 32, "--workers", 0)
    run("sweep", classifier.checkpoint, config, "whole", *data, "--out", "sweep")
    with Path("sweep/sweep.csv").open() as table:
        scored = [row["model"] for row in csv.DictReader(table) if row["top1"]]
    assert scored == ["run/epoch_2.pth", "whole"]


def test_a_named_size_keeps_the_subclass(classifier):
    model = load_config(with_backbone(classifier, {"type": "Gated"}), backbone="nano").model
    assert (model.backbone.type, model.backbone.arch) == ("Gated", "nano")
    assert model.head.in_channels == 384


def test_only_the_users_layers_start_anew_from_pretrained_weights(classifier):
    mixers = [None, None, None, {"type": "ChannelMixer", "bias": False}]
    config = with_backbone(classifier, {"type": "Gated", "rope": "fractal", "mixer": mixers})
    still = ("--cfg-options", "optim_wrapper.optimizer.lr=0", "--max-steps", 1, "--no-validate")
    run("train", config, "--work-dir", "run", "--pretrained", classifier.checkpoint, *still)
    stored = open_checkpoint(classifier.checkpoint)["state_dict"]
    found = load_model("run", config=config).backbone.state_dict(prefix="backbone.")
    new = {name for name, x in found.items() if name not in stored or not x.allclose(stored[name])}
    assert new == {"backbone.gate", "backbone.stages.3.0.mixer.out_proj.weight"}
