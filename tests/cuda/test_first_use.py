"""A kernel is compared with the portable scan before anything depends on it."""

import ctypes

import pytest
import torch

from mmfractal.errors import UserError
from mmfractal.nn import FractalBlock
from mmfractal.ops.abi import FilterProblem
from mmfractal.ops.backends import cpu_kernel
from tests.gpu import fusions
from tests.gpu.suite import DTYPES

CASE = fusions.CASES["one token"]


def scan(dtype=torch.float32):
    return fusions.fused(CASE, fusions.make_inputs(CASE, dtype)[0])


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_it_is_checked_once_for_each_dtype_in_any_mode(kernel, dtype):
    kernel.checked.remove(dtype)
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        scan(dtype)
    first, kernel.controls.launches = kernel.controls.launches, 0
    scan(dtype)
    assert first > kernel.controls.launches == 3
    assert torch.get_rng_state().equal(state)


def _spoil(monkeypatch, library, name, change):
    real = getattr(library, name)

    def wrong(problem, outputs, workspace):
        failure = real(problem, outputs, workspace)
        change(problem, outputs)
        return failure

    monkeypatch.setattr(library, name, wrong)


def _set_nan(_, y):
    ctypes.c_float.from_address(y).value = float("nan")


def _drop_gamma(_, gradients):
    ctypes.c_float.from_address(gradients.gamma).value = 0


@pytest.mark.parametrize(
    ("function", "change", "named"),
    [("forward", _set_nan, "output"), ("backward", _drop_gamma, "gradient of gamma")],
)
def test_a_wrong_kernel_stops_every_call_with_the_way_out(monkeypatch, function, change, named):
    monkeypatch.setattr(cpu_kernel(), "checked", set())
    _spoil(monkeypatch, cpu_kernel().library, f"mmfractal_scan_{function}", change)
    block, x = FractalBlock(8), torch.randn(1, 3, 3, 8)
    for _ in range(2):
        with pytest.raises(UserError, match=f"its {named} differs.*MMFRACTAL_BACKEND=portable"):
            block(x)
    monkeypatch.setenv("MMFRACTAL_BACKEND", "portable")
    assert block(x).isfinite().all()


def test_the_gpus_layers_are_checked_too(kernel):
    real = kernel._others[FilterProblem]

    def transposed(problem):
        problem.height, problem.width = problem.width, problem.height
        return real(problem)

    kernel.checked.clear()
    kernel._others[FilterProblem] = transposed
    with pytest.raises(UserError, match="its convolution differs"):
        scan()
