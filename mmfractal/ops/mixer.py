"""The backbone's scan, with the step projection, the rotation and the norm fused into it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfractal.utils.tracing import fixed_in_trace

from .autodiff import refuse_second_derivative, refuse_transformed_gradient
from .backends import all_can_fuse, require_kernel, select_backend
from .dispatch import is_unobserved
from .mixer_kernel import COUNT, kept_for_backward, run_mixer_scan, run_mixer_scan_backward
from .operands import MixerOperands, Operands
from .rotation import expand_steps, rotate_factors
from .scan import grid_scan
from .self_check import checked_kernel


def mixer_scan(
    operands: MixerOperands,
    grid: tuple[int, int],
    *,
    curve: str,
    rule: str | None = None,
    rope: str | None = None,
    eps: float = 1e-5,
    training: bool = False,
) -> Tensor:
    """LayerNorm of ``grid_scan`` of ``unfuse(operands)``: (b, L, E), in the dtype of ``u``.

    The compiled back ends do all of it in one call, which never writes the (b, L, K, E) steps.
    Operands without a norm give the plain sums.
    """
    has_norm = operands.norm_weight is not None
    if has_norm and has_mixer_kernel(operands.u, operands.step_weight, training):
        keep = torch.is_grad_enabled() and any(x.requires_grad for x in operands)
        keep = keep and not torch.jit.is_tracing()  # a trace serves with gradients and without
        run = _forward if is_unobserved(*operands) else mixer_scan_op
        return run(*operands, curve, rule, rope, *fixed_in_trace(*grid), eps, keep)[0]
    u, delta, A, B, C, D, bias, gamma = unfuse(operands, grid, curve, rope)
    y = grid_scan(
        u, delta, A, B, C, D, grid,
        curve=curve, rule=rule, delta_bias=bias, gamma=gamma, training=training,
    )  # fmt: skip
    if not has_norm:
        return y
    # A float16 scan returns float32, which fits float16 only once it is normalised.
    weight, bias = operands.norm_weight.to(y.dtype), operands.norm_bias.to(y.dtype)
    return F.layer_norm(y, operands.step_weight.shape[1:2], weight, bias, eps).to(u.dtype)


def unfuse(
    operands: MixerOperands, grid: tuple[int, int], curve: str, rope: str | None
) -> Operands:
    """The arguments of the plain scan that ``operands`` stand for."""
    u, projected, step_weight, A, D, delta_bias, gamma, _, _ = operands
    delta, factors = expand_steps(projected, step_weight)
    if rope is not None:
        factors = rotate_factors(factors, rope, curve, grid)
    B, C = factors.chunk(2, dim=3)
    return Operands(u, delta, A, B, C, D, delta_bias, gamma)


def has_mixer_kernel(u: Tensor, step_weight: Tensor, training: bool) -> bool:
    """Whether the back end for ``u`` does ``mixer_scan`` in one call."""
    _, channels, rank = step_weight.shape
    # An exported program may move to another device.
    if torch.compiler.is_exporting() and not all_can_fuse(int(channels), int(rank)):
        return False
    return _is_fused(u.device, u.dtype, int(channels), int(rank), training)


@torch.compiler.assume_constant_result
def _is_fused(
    device: torch.device, dtype: torch.dtype, channels: int, rank: int, training: bool
) -> bool:
    is_compiled = select_backend(device, dtype, training=training) == device.type
    return is_compiled and require_kernel(device).can_fuse(channels, rank)


_ARGUMENTS = ", ".join(f"Tensor {name}" for name in MixerOperands._fields)
_ARGUMENTS += ", str curve, str? rule, str? rope, SymInt height, SymInt width"


def _forward(*arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    checked_kernel(arguments[0])
    return run_mixer_scan(*arguments)


mixer_scan_op = torch.library.custom_op(
    "mmfractal::mixer_scan",
    _forward,
    mutates_args=(),
    schema=f"({_ARGUMENTS}, float eps, bool keep) -> (Tensor, Tensor, Tensor)",
)
_backward_op = torch.library.custom_op(
    "mmfractal::mixer_scan_backward",
    run_mixer_scan_backward,
    mutates_args=(),
    schema=f"(Tensor grad, Tensor sums, Tensor moments, {_ARGUMENTS}) -> Tensor[]",
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:], *inputs[:COUNT])
    ctx.constants = inputs[COUNT:]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * (COUNT + len(ctx.constants))
    refuse_transformed_gradient(grad)
    (sums, moments, *operands), (*layout, eps, keep) = ctx.saved_tensors, ctx.constants
    if not keep:  # in a program that was exported without gradients
        _, sums, moments = mixer_scan_op(*operands, *layout, eps, True)
    return (*_backward_op(grad, sums, moments, *operands, *layout), *[None] * len(ctx.constants))


mixer_scan_op.register_fake(
    lambda u, *rest: (u.new_empty(u.shape), *kept_for_backward(u, rest[-1]))
)
_backward_op.register_fake(lambda *given: [x.new_empty(x.shape) for x in given[3 : 3 + COUNT]])
mixer_scan_op.register_autograd(_differentiate, setup_context=_save)
_backward_op.register_autograd(refuse_second_derivative)
