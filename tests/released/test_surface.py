"""What release 0.1.0 offered must keep working. Additions are free."""

import json
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch

from mmfractal import registry
from mmfractal.apis import load_config, train
from mmfractal.cli import build_parser, main
from mmfractal.errors import UserError
from mmfractal.ops import describe_backend, select_backend
from mmfractal.ops.cuda import library_path
from mmfractal.utils.shipped import find_config

from ..commands import open_checkpoint
from ..synthetic import save, write_ade20k
from . import surface

RELEASED = json.loads(Path(__file__).with_name("surface_0.1.0.json").read_text())
CPU = torch.device("cpu")


def breaks(released, present):
    """How a call that fitted the ``released`` signature could now fail or mean something else."""
    by_name = {name: (kind, default) for name, kind, default in present}
    for place, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR_"):
            if kind not in [other for _, other, _ in present]:
                yield f"*{name} is gone"
        elif name not in by_name:
            yield f"{name} is gone"
        elif default not in ("required", by_name[name][1]):
            yield f"{name} has another default"
        elif kind != "KEYWORD_ONLY" and [p[:2] for p in present[place:][:1]] != [[name, kind]]:
            yield f"{name} has moved"
    demanded = {name for name, _, default in released if default == "required"}
    for name, kind, default in present:
        if default == "required" and not kind.startswith("VAR_") and name not in demanded:
            yield f"{name} is now required"


def broken_calls(title, released, value):
    for method, signature in released.items():
        callable_ = getattr(value, method, None) if method else value
        found = breaks(signature, surface.signature(callable_)) if callable_ else ["it is gone"]
        yield from (f"{title} {method}: {fault}" for fault in found)


@pytest.mark.parametrize(
    "changed",
    [
        lambda a, *, c=2: 0,
        lambda b, a, *, c=2: 0,
        lambda a, b=3, *, c=2: 0,
        lambda a, *, b=1, c=2: 0,
        lambda a, b=1, *, c: 0,
        lambda a, b=1, *, c=2, d: 0,
    ],
)
def test_the_comparison_sees_each_kind_of_break(changed):
    released = surface.signature(lambda a, b=1, *, c=2: 0)
    assert list(breaks(released, surface.signature(changed)))
    assert not list(breaks(released, surface.signature(lambda a=0, b=1, c=2, *, d=3: 0)))


def test_functions_and_classes_keep_their_paths_and_signatures():
    faults = []
    for path, names in RELEASED["modules"].items():
        module = import_module(path)
        for name, released in names.items():
            if hasattr(module, name):
                faults += broken_calls(f"{path}.{name}", released, getattr(module, name))
            else:
                faults.append(f"{path}.{name} is gone")
    assert faults == []
    for path, names in RELEASED["exports"].items():
        assert set(names) <= set(import_module(path).__all__), path


def test_registered_names_keep_their_signatures():
    for kind, entries in RELEASED["registries"].items():
        for name, released in entries.items():
            found = getattr(registry, kind).get(name)
            assert surface.is_ours(found), name
            assert list(broken_calls(name, released, found)) == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", RELEASED["registries"])
def test_registered_names_resolve_in_a_new_process(kind):
    """There, no other import has registered them. Each is asked for before its neighbours."""
    code = f"""
import os, sys
from mmfractal.registry import {kind}
for name in sys.argv[1:]:
    if os.fork() == 0:
        os._exit({kind}.get(name) is None)
    assert os.wait()[1] == 0, name
"""
    subprocess.run([sys.executable, "-c", code, *RELEASED["registries"][kind]], check=True)


def test_commands_keep_their_arguments():
    present = surface.commands()
    for command, arguments in RELEASED["commands"].items():
        for name, released in arguments.items():
            now = present[command][name]
            # A list that may now be empty still takes every list that it took.
            allowed = ("+", "*") if released["nargs"] == "+" else (released["nargs"],)
            assert now["nargs"] in allowed, name
            assert now["default"] == released["default"], name
            assert not now["choices"] or set(released["choices"]) <= set(now["choices"]), name
        required = {name for name, argument in present[command].items() if argument["required"]}
        assert required <= {name for name in arguments if arguments[name]["required"]}, command


@pytest.mark.parametrize(
    "line", ["a b --data d --out o", "--data d a b --out o", "--data d --out o a b"]
)
def test_a_studys_models_may_stand_anywhere_among_its_flags(line):
    assert build_parser().parse_args(["robustness", *line.split()]).models == ["a", "b"]


def test_each_name_still_finds_its_config():
    for path in RELEASED["configs"]["names"]:
        short = [] if path.startswith("_base_") else [Path(path).stem]
        for name in (f"mmfractal::{path}", *short):
            assert find_config(name).as_posix().endswith(f"configs/{path}")


def test_operators_keep_their_schemas():
    """Exported programs call them."""
    assert RELEASED["operators"].items() <= surface.operators().items()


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
