"""Rehearses the parts of ``make gpu-check``. ``ARGS=--rehearse`` rehearses it whole."""

import json
import re
import subprocess
import sys
import time

import pytest
import torch
from torch import nn

from gpucheck import model_benchmark as models
from gpucheck import steps
from gpucheck.checks import CHECKS
from gpucheck.rehearsal import pretend_gpu
from gpucheck.run import Check
from mmfractal.benchmark.timing import Effort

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
    # For each of 2 x 49 tokens: u, four deltas and y in bfloat16, and 4 x 12 factors in float32.
    moved = 98 * (32 * 6 * 2 + 48 * 4) + (3 * 4 * 32 + 1) * 4
    assert row["floor_us"] == pytest.approx(moved / copy["gigabytes_per_second"] / 1e3)
    assert row["forward_over_floor"] == pytest.approx(row["forward_us"] / row["floor_us"])


def test_model_benchmark_gives_ratios_to_its_first_model(gpu):
    builders = {
        "peer": lambda: nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 1000)),
        "ours": lambda: models.Classifier({"embed_dims": 8, "depths": (1,)}),
    }
    peer, ours = models.benchmark_models(gpu, Effort(0, 1), [(1, 16)], builders)
    ratio = ours["training_step_ms"] / peer["training_step_ms"]
    assert ours["training_step_over_peer"] == pytest.approx(ratio)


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


def test_nothing_of_the_check_imports_or_starts_the_tests():
    """Strings count too, since a step is started by its module's name."""
    for file in (*ROOT.glob("gpucheck/*.py"), ROOT / "tools/gpu_check.py"):
        source = file.read_text(encoding="utf-8")
        packages = {name.partition(".")[0] for name in imported_by(source, "gpucheck")}
        assert not packages & {"tests", "pytest", "hypothesis"}, file
        assert not re.search(r"\btests\.\w", source), file


def test_the_script_starts_from_any_folder(tmp_path):
    command = [sys.executable, "-E", ROOT / "tools/gpu_check.py", "--rehearse", "--only", "scan"]
    result = subprocess.run([*command, "--seconds", "1e-9", "--out", "a.json"], cwd=tmp_path)
    assert result.returncode == 1
    steps = json.loads((tmp_path / "a.json").read_text())["steps"]
    assert "time was up" in steps["emulator"]["detail"]
