import json

import pytest
import torch

from mmfractal.analysis import analyze_flops, count_operations
from mmfractal.apis import load_config
from mmfractal.nn import FractalMamba

from ..commands import CONFIGS, run


@pytest.mark.parametrize("backend", ["cpu", "portable", "reference"])
def test_a_toy_model_by_hand(monkeypatch, backend):
    monkeypatch.setenv("MMFRACTAL_BACKEND", backend)
    model, tokens = FractalMamba({"embed_dims": 8, "depths": [1]}, out_indices=0), 4 * 6
    stem = 8 * 12 * 4 * 3 * 9 + tokens * 8 * 4 * 9
    in_and_out, depthwise, mlp = 2 * 8 * 8, 8 * 9, 2 * 8 * 32
    step, factors = 4 * (8 * 1 + 1 * 8), 4 * 8 * 12
    assert count_operations(model, lambda: model(torch.randn(1, 3, 16, 24))) == {
        "layers": stem + tokens * (in_and_out + depthwise + mlp + step + factors),
        "scan": 4 * tokens * 8 * (9 * 6 + 1),
    }


@pytest.mark.parametrize(("size", "reported"), [("tiny", 4.8e9), ("micro", 1.5e9), ("nano", 0.9e9)])
def test_the_classifiers_are_near_the_paper(tmp_path, size, reported):
    config = load_config(CONFIGS / f"imagenet/fractalmamba-{size}_8xb128_in1k.py")
    numbers = analyze_flops(config, tmp_path)
    assert numbers["size"] == (224, 224)
    assert numbers["macs"]["layers"] == pytest.approx(reported, rel=0.1)


@pytest.mark.parametrize("name", ["mask-rcnn", "upernet", "change-detection", "pgnet"])
def test_every_task_is_counted(tmp_path, capsys, name):
    run("analyze", "flops", CONFIGS / f"examples/{name}.py", "--size", "64x96", "--out", tmp_path)
    numbers = json.loads((tmp_path / "flops.json").read_text())
    assert "multiply-accumulates" in capsys.readouterr().out
    assert numbers["macs"]["layers"] > numbers["macs"]["scan"] > 0
    assert len(numbers["parameters"]) > 1
