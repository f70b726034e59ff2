"""Running the commands, in this process where possible: a new one spends seconds on imports."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from mmfractal.cli import main
from tests.gpu.ports import free_port

ROOT = Path(__file__).resolve().parents[1]
CONFIGS = ROOT / "configs"


def run(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def refusal(capsys, *arguments):
    """The one message with which the command fails."""
    capsys.readouterr()
    assert main([str(argument) for argument in arguments]) == 1
    errors = capsys.readouterr().err
    assert "Traceback" not in errors
    assert errors.count("error: ") == 1
    return errors.partition("error: ")[2]


def start(tool, *arguments, **variables):
    """Start a script of tools/, with its output and errors in ``stdout``."""
    defaults = {"PYTHON": sys.executable, "PORT": free_port(), "OMP_NUM_THREADS": 1}
    variables = defaults | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": ROOT} | variables
    interpreter = [sys.executable] if tool.endswith(".py") else []
    return subprocess.Popen(
        [*interpreter, ROOT / "tools" / tool, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, succeeds=True):
    try:
        output, _ = process.communicate(timeout=400)
    finally:
        process.terminate()
    assert (process.returncode == 0) == succeeds, output[-4000:]
    return output


def launch(tool, *arguments, **variables):
    return finish(start(tool, *arguments, **variables))


def derive_config(path, base, text=""):
    """Write a config that inherits ``base``, a path under configs/ or an absolute one."""
    path.write_text(f"_base_ = {str(CONFIGS / base)!r}\n{text}\n")
    return path


def open_checkpoint(path):
    return torch.load(path, weights_only=True)


def assert_same_training_state(first, second):
    """Bit for bit: weights, EMA, optimiser and schedule."""
    first, second = open_checkpoint(first), open_checkpoint(second)
    assert first["meta"]["iter"] == second["meta"]["iter"]
    assert first["param_schedulers"] == second["param_schedulers"]
    assert first["optimizer"]["param_groups"] == second["optimizer"]["param_groups"]
    tensors = [
        (part["state_dict"], part.get("ema_state_dict", {}), part["optimizer"]["state"])
        for part in (first, second)
    ]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)
