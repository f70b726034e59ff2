"""Calls the compiled libraries' fused scan, forwards and backwards."""

from typing import Any

import torch
from torch import Tensor

from .abi import DTYPE_CODES, RoutedTensor, ScanGradients, ScanProblem
from .backends import require_kernel
from .kernel import Kernel
from .operands import MixerOperands, output_dtype
from .rotation import cached_phases
from .routes import ROUTES, GridRoutes


class MixerCall:
    """One problem for the library. It keeps alive the tensors that ``problem`` points at."""

    def __init__(
        self, operands: MixerOperands, curve: str, rule: str | None, rope: str | None, *grid: int
    ) -> None:
        u, height, width = operands.u, *grid
        self.kernel: Kernel = require_kernel(u.device)
        self.routes = GridRoutes(curve, rule, height, width)
        states = _checked_states(operands, height * width, rope)
        dtype = self.kernel.native_dtype(u)
        tokens = self.kernel.aligned(_native(u, dtype)), _native(operands.projected, dtype)
        self.native = MixerOperands(*tokens, *(_native(x, torch.float32) for x in operands[2:]))
        self.problem = ScanProblem(
            *(*u.shape[:2], ROUTES, u.shape[2], states),
            decays=1,
            dtype=DTYPE_CODES[dtype],
            rank=operands.step_weight.shape[2],
            **{name: x.data_ptr() for name, x in zip(operands._fields, self.native, strict=True)},
        )
        if rope is not None:
            self.phases = cached_phases(u.device, rope, curve, (height, width), states)
            self.problem.phases = self.phases.data_ptr()

    def launch(self, outputs: int | ScanGradients) -> None:
        self.kernel.launch(self.problem, self.native.u.device, self.routes, outputs)


def _native(x: Tensor, dtype: torch.dtype) -> Tensor:
    return (x if x.dtype == dtype else x.to(dtype)).contiguous()


def _checked_states(operands: MixerOperands, length: int, rope: str | None) -> int:
    """The library trusts its sizes."""
    batch, (_, channels, rank) = len(operands.u), operands.step_weight.shape
    states = (operands.projected.shape[-1] - rank) // 2
    weights = (ROUTES, channels)
    expected = (
        *((batch, length, channels), (batch, length, ROUTES, rank + 2 * states)),
        *((*weights, rank), (*weights, 1), weights, weights, (), (channels,), (channels,)),
    )
    for name, x, shape in zip(operands._fields, operands, expected, strict=True):
        if x.shape != shape or x.device != operands.u.device:
            raise ValueError(
                f"{name} must have shape {shape} on {operands.u.device}, "
                f"got {tuple(x.shape)} on {x.device}."
            )
    if min(length, channels, rank, states) < 1 or (rope and states % 2):
        raise ValueError("L, E, R and N must be at least 1, and N even to be rotated.")
    return states


def kept_for_backward(u: Tensor, keep: bool) -> tuple[Tensor, Tensor]:
    """Room for the sums before the norm and for their moments, or two empty tensors."""
    shapes = (u.shape, (2, *u.shape[:2], 1)) if keep else ((0,), (0,))
    sums, moments = (u.new_empty(shape, dtype=torch.float32) for shape in shapes)
    return sums, moments


COUNT = len(MixerOperands._fields)


def run_mixer_scan(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the result, and with ``keep`` what the backward pass of its norm needs."""
    operands, (*layout, eps, keep) = MixerOperands(*arguments[:COUNT]), arguments[COUNT:]
    call = MixerCall(operands, *layout)
    y, (sums, moments) = torch.empty_like(call.native.u), kept_for_backward(operands.u, keep)
    call.problem.norm_epsilon = eps
    if keep:
        call.problem.sums, call.problem.moments = sums.data_ptr(), moments.data_ptr()
    if len(y):
        call.launch(y.data_ptr())
    return _native(y, operands.u.dtype), sums, moments


def run_mixer_scan_backward(
    grad: Tensor, sums: Tensor, moments: Tensor, *arguments: Any
) -> list[Tensor]:
    operands = MixerOperands(*arguments[:COUNT])
    if not len(grad):
        return [x.new_zeros(x.shape) for x in operands]
    call = MixerCall(operands, *arguments[COUNT:])
    u, projected, step_weight, A, D, delta_bias, gamma, *norm = call.native
    grad_sums, *grad_norm = torch.ops.aten.native_layer_norm_backward(
        _native(grad, torch.float32), sums, u.shape[2:], *moments, *norm, [True] * 3
    )
    grad_sums = _native(grad_sums, output_dtype(u))
    grad_u, *grad_weights = (torch.empty_like(x) for x in (u, A, D, delta_bias, gamma))
    grad_delta = u.new_empty(ROUTES, *u.shape)
    grad_factors = sums.new_empty(2, *projected.shape[:3], call.problem.states).unbind()
    call.launch(
        ScanGradients(
            *(grad_sums.data_ptr(), grad_u.data_ptr()),
            RoutedTensor.of(grad_delta.permute(1, 2, 0, 3)),
            *(x.data_ptr() for x in (*grad_factors, *grad_weights)),
        )
    )
    # These two sum over channels and over tokens, which a matrix product does best. With the
    # rank as the rows of its result, a small rank is twice as fast on a CPU.
    by_route = grad_delta.flatten(1, 2)
    low_rank = projected[..., : call.problem.rank].flatten(0, 1).transpose(0, 1)
    grad_step_weight = torch.bmm(low_rank.mT, by_route).mT
    grad_low_rank = torch.bmm(step_weight.to(u.dtype).mT, by_route.mT).permute(2, 0, 1)
    grad_projected = torch.cat([grad_low_rank.unflatten(0, u.shape[:2]), *grad_factors], dim=3)
    grads = (grad_u, grad_projected, grad_step_weight, *grad_weights, *grad_norm)
    return [_native(grad, x.dtype) for grad, x in zip(grads, operands, strict=True)]
