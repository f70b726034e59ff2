"""Rehearses the parts of ``make gpu-check``. ``ARGS=--rehearse`` rehearses it whole."""

import json
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import pytest
import torch

from mmfractal.benchmark.comparison import Measurement
from mmfractal.nn import FractalBlock
from tests.gpu import model_benchmark as models
from tests.gpu import run, steps
from tests.gpu.checks import CHECKS
from tests.gpu.rehearsal import Graph, pretend_gpu
from tests.gpu.run import Check

from ..commands import ROOT
from ..test_layers import imported_by

CPU = torch.device("cpu")


@pytest.fixture
def gpu(kernel):
    with pretend_gpu():
        yield CPU


@pytest.fixture
def check(tmp_path, emulated_library):
    (tmp_path / emulated_library.name).symlink_to(emulated_library)
    return Check(tmp_path / "report.json", tmp_path, rehearse=True, seconds=300)


# Without a GPU, the one left out would test only the compiler.
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * ("65535" in name))
        for name in CHECKS
        if name != "compiled with graphs"
    ],
)
def test_check_passes_in_the_emulator(gpu, name):
    CHECKS[name](gpu)


def test_scan_benchmark_counts_each_byte_once(gpu):
    copy, row = steps.scan(gpu)
    # For each of 2 x 49 tokens: u, y and 4 x (2 + 12) projections in bfloat16. Then the weights.
    moved = 98 * (32 * 2 + 4 * 14) * 2 + ((2 + 3) * 4 * 32 + 1 + 2 * 32) * 4
    assert row["floor_us"] == pytest.approx(moved / copy["gigabytes_per_second"] / 1e3)
    assert row["forward_over_floor"] == pytest.approx(row["forward_us"] / row["floor_us"])
    # u, four deltas and y in bfloat16, and 4 x 12 factors in float32.
    plain = 98 * (32 * 6 * 2 + 48 * 4)
    assert row["plain_floor_us"] == pytest.approx(row["floor_us"] * plain / moved)


def test_scan_benchmark_times_the_call_that_the_backbone_makes(gpu):
    def calls(work):
        with Graph() as graph:
            work()
        return {
            (str(operator), *((x.shape, x.dtype) if torch.is_tensor(x) else x for x in arguments))
            for operator, arguments, *_ in graph.calls
            if "scan" in str(operator)
        }

    block = FractalBlock(32)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        (expected,) = calls(lambda: block(torch.randn(2, 7, 7, 32)))
    assert expected in calls(lambda: list(steps.scan(gpu)))


def test_model_benchmark_holds_tiny_to_its_targets_beside_convnext(gpu, monkeypatch):
    def compare(case, settings, _):
        assert settings.dtype == "bfloat16"
        for name in settings.builders():
            yield Measurement(name, *case, 1.0, 0.0, 5000.0, 1.4, 0.0, 0.0, 1.0)

    monkeypatch.setattr(models, "compare", compare)
    rows = models.benchmark_models(gpu, [*models.HEADLINE, *models.COMPILED])
    met = {row["name"]: list(row["targets_met"].values()) for row in rows}
    for case, expected in {
        "inference 128x224": False,
        "inference 128x224, compile": False,
        "inference 32x224": True,
        "inference 32x224, graphs": True,
        "training 128x224": True,
    }.items():
        assert (met[f"ConvNeXt-T, {case}"], met[f"FractalMamba++ tiny, {case}"]) == ([], [expected])


def test_model_benchmark_gives_ratios_to_its_first_model(gpu):
    peer, ours = islice(steps.STEPS["models"](gpu), 2)
    assert ours["time_ratio"] == pytest.approx(ours["milliseconds"] / peer["milliseconds"])


@pytest.mark.parametrize(("gpus", "ranks"), [(1, 1), (8, 2)])
def test_the_benchmark_comes_first_and_the_sanitizers_last(tmp_path, monkeypatch, gpus, ranks):
    started = {}

    def command(self, *arguments, **variables):
        words = [str(word) for word in arguments]
        if "tests.gpu.steps" in words:
            machine = {"name": "H100", "capability": "9.0", "gpus": gpus, "openmmlab": True}
            Path(words[-1]).write_text(json.dumps(machine) + "\n")
            started[words[-2]] = variables
        elif "tools/train.py" in words:
            started[Path(words[words.index("tools/train.py") + 1]).stem] = words
        return {"status": "passed"}

    monkeypatch.setattr(Check, "command", command)
    monkeypatch.setattr(Check, "build", lambda self, capability: {"status": "passed"})
    monkeypatch.setattr(run.shutil, "which", lambda name, path=None: name)
    check = Check(tmp_path / "report.json", tmp_path, rehearse=False, seconds=300)
    run._run_all(check, run.STEPS)
    order = list(json.loads(check.report.read_text())["steps"])
    assert order[:5] == ["environment", "build", "doctor", "models", "scan"]
    assert order[-4:] == ["memcheck", "racecheck", "synccheck", "initcheck"]
    assert steps.STEPS.keys() <= started.keys()
    assert f"--nproc-per-node={ranks}" in started["retinanet"]
    for name in ("conformance", "checks"):  # which poison memory by deterministic algorithms
        assert started[name]["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["models", "large", "compiled", "profile"])
def test_benchmark_step_runs_through_in_the_emulator(check, name):
    result = check.step(name)
    assert result["status"] == "passed" and result["rows"], result


@pytest.mark.slow
def test_step_runs_under_the_sanitizer_without_pytest_or_openmmlab(check, tmp_path, monkeypatch):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/tool\nshift 3\nexec "$@"\n')
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for package in ("pytest", "hypothesis", "mmengine", "mmcv"):
        (tmp_path / f"{package}.py").write_text("raise ImportError('absent')")
    check.environment["PYTHONPATH"] += f":{tmp_path}"

    assert check.run({"racecheck": lambda: check.sanitize("racecheck")}), check.results
    assert check.write(finished=True)
    assert (tmp_path / "tool").read_text() == "--tool=racecheck\n"
    rows = json.loads(check.report.read_text())["steps"]["racecheck"]["rows"]
    assert [row["status"] for row in rows] == ["passed"] * 5


def test_failure_and_timeout_reach_the_report(check):
    def python(code):
        return lambda: check.command(sys.executable, "-c", code)

    assert not check.run({"crash": python("raise SystemExit('no luck')")})
    check.deadline = time.monotonic() + 0.2
    assert not check.run({"hang": python("import time; time.sleep(60)"), "late": python("pass")})
    assert not check.write(finished=True)
    report = json.loads(check.report.read_text())
    assert not report["passed"] and "no luck" in report["steps"]["crash"]["detail"]
    assert all("time was up" in report["steps"][name]["detail"] for name in ("hang", "late"))


def test_the_check_needs_no_test_runner():
    for file in ROOT.glob("tests/gpu/*.py"):
        names = imported_by(file.read_text(encoding="utf-8"), "tests.gpu")
        assert not {name.partition(".")[0] for name in names} & {"pytest", "hypothesis"}, file


def test_the_script_starts_from_any_folder(tmp_path):
    command = [sys.executable, "-E", ROOT / "tools/gpu_check.py", "--rehearse", "--only", "scan"]
    result = subprocess.run([*command, "--seconds", "1e-9", "--out", "a.json"], cwd=tmp_path)
    assert result.returncode == 1
    steps = json.loads((tmp_path / "a.json").read_text())["steps"]
    assert "time was up" in steps["emulator"]["detail"]
