"""A grid's routes and angles, made by the GPU that will read them."""

from typing import Any

import torch
from torch import Tensor

from mmfractal.geometry import ROPE_MODES
from mmfractal.utils.sources import are_unedited

from . import backends
from .abi import TableProblem

#: As ``TableCurve`` numbers them. Other curves are made on the host.
_CURVES = ("hilbert", "raster")
_REPEATED = [f"mmfractal.geometry.{name}" for name in ("angles", "curves", "hierarchy")]
_REPEATED += ["mmfractal.ops.routes"]


def order_on_gpu(device: torch.device, curve: str, height: int, width: int) -> tuple[Tensor] | None:
    """``route_orders`` as int32, or ``None`` if the library cannot make it."""
    if not (kernel := _kernel_for(device, curve, height, width)):
        return None
    order = torch.empty(4, height * width, dtype=torch.int32, device=device)
    problem = TableProblem(height=height, width=width, curve=_CURVES.index(curve))
    problem.order = order.data_ptr()
    kernel.run(problem, device)
    return (order,)


def phases_on_gpu(
    device: torch.device,
    mode: str,
    curve: str,
    height: int,
    width: int,
    d_state: int,
    dtype: torch.dtype,
) -> tuple[Tensor] | None:
    """``rotary_phases``, or ``None`` if the library cannot make them."""
    kernel = _kernel_for(device, curve, height, width)
    if not kernel or mode not in ROPE_MODES or dtype != torch.float32:
        return None
    phases = torch.empty(height * width, 4, d_state // 2, 2, dtype=dtype, device=device)
    problem = TableProblem(height=height, width=width, curve=_CURVES.index(curve))
    problem.rope, problem.pairs = ROPE_MODES.index(mode), d_state // 2
    problem.phases = phases.data_ptr()
    kernel.run(problem, device)
    return (phases,)


def _kernel_for(device: torch.device, curve: str, *grid: int) -> Any:
    # The portable back end is the way around a wrong library, so it takes nothing from one.
    if curve not in _CURVES or min(grid) < 1 or backends.backend_setting() not in ("auto", "cuda"):
        return None
    if not are_unedited(*_REPEATED):
        return None
    kernel = backends.find_kernel(device)
    return None if isinstance(kernel, str) else kernel
