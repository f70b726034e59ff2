"""The variables, flags and config keys that the manual shows have their effect."""

from pathlib import Path

import pytest
import torch

from mmfractal.apis import load_config, train
from mmfractal.cli import build_parser, main
from mmfractal.errors import UserError
from mmfractal.ops import describe_backend, select_backend
from mmfractal.ops.cuda import library_path

from .commands import open_checkpoint
from .synthetic import save, write_ade20k

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "line", ["a b --data-root d --out o", "--data-root d a b --out o", "--data-root d --out o a b"]
)
def test_a_studys_models_may_stand_anywhere_among_its_flags(line):
    assert build_parser().parse_args(["robustness", *line.split()]).models == ["a", "b"]


def test_variables_keep_their_effect(monkeypatch):
    """tests/test_build.py has ``MMFRACTAL_CUDA``, and tests/compat ``MMFRACTAL_AUTOLOAD``."""
    monkeypatch.setenv("MMFRACTAL_BACKEND", "reference")
    assert select_backend(CPU) == "reference"
    monkeypatch.setenv("MMFRACTAL_CPU_ISA", "baseline")
    assert "baseline" in describe_backend("cpu", CPU)
    monkeypatch.setenv("MMFRACTAL_CUDA_LIBRARY", "/mine.so")
    assert library_path() == Path("/mine.so")
    monkeypatch.setenv("MMFRACTAL_TRACEBACK", "1")
    with pytest.raises(UserError):
        main(["configs", "no such word"])


def test_the_runners_keys_keep_their_effect(segmentor, tmp_path, monkeypatch):
    def run(name, **keys):
        options = {"work_dir": str(tmp_path / name), "train_cfg.max_steps": 1, **keys}
        runner = train(load_config(segmentor.config, options=options), validate=False)
        return runner, next((tmp_path / name).glob("*/*.log")).read_text()

    compiled, frozen = [], {"model.backbone.frozen_stages": 3}
    monkeypatch.setattr(torch.nn.Module, "compile", lambda module: compiled.append(module))
    runner, log = run("a", expects_pretrained=True, compile_backbone=True)
    assert (runner.iter, compiled) == (1, [runner.model.backbone])
    assert "NO PRETRAINED WEIGHTS" in log

    weights = str(segmentor.checkpoint)
    runner, log = run("b", expects_pretrained=True, backbone_weights=weights, **frozen)
    stored = open_checkpoint(weights)["state_dict"]["backbone.stem.0.conv.weight"]
    assert runner.model.backbone.stem[0].conv.weight.equal(stored)
    assert "NO PRETRAINED WEIGHTS" not in log

    # These masks hold only 0 and 255, which just the look at every file can tell.
    root = write_ade20k(tmp_path / "data")
    for path in root.glob("annotations/*/*.png"):
        save(torch.eye(48, 64, dtype=torch.uint8).numpy(), path)
    faulty = {"train_dataloader.dataset.data_root": str(root)}
    with pytest.raises(UserError, match="only class 0"):
        run("c", **faulty)
    assert run("d", **faulty, check_data=False)[0].iter == 1
