"""The backbone's scan, with the step projection, the rotation and the norm fused into it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .backends import require_kernel, select_backend
from .dispatch import is_unobserved
from .mixer_kernel import MixerOperands, mixer_scan_op, run_mixer_scan
from .operands import Operands
from .rotation import rotate_factors
from .scan import grid_scan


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
        run = run_mixer_scan if is_unobserved(*operands) else mixer_scan_op
        return run(*operands, curve, rule, rope, *grid, eps, keep)[0]
    u, delta, A, B, C, D, bias, gamma = unfuse(operands, grid, curve, rope)
    y = grid_scan(
        u, delta, A, B, C, D, grid,
        curve=curve, rule=rule, delta_bias=bias, gamma=gamma, training=training,
    )  # fmt: skip
    return normalise(y, operands, eps)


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


def expand_steps(projected: Tensor, step_weight: Tensor) -> tuple[Tensor, Tensor]:
    """(b, L, K, R + 2N) -> the steps (b, L, K, E), and B beside C (b, L, K, 2N)."""
    rank = step_weight.shape[2]
    low_rank, factors = projected[..., :rank], projected[..., rank:]
    by_route = low_rank.transpose(1, 2) @ step_weight.mT.to(projected.dtype)
    return by_route.transpose(1, 2), factors


def normalise(y: Tensor, operands: MixerOperands, eps: float | None) -> Tensor:
    """The operands' LayerNorm of y (b, L, E), or y if they hold none."""
    if operands.norm_weight is None or eps is None:
        return y
    # A float16 scan returns float32, which fits float16 only once it is normalised.
    weight, bias = operands.norm_weight.to(y.dtype), operands.norm_bias.to(y.dtype)
    return F.layer_norm(y, operands.step_weight.shape[1:2], weight, bias, eps).to(operands.u.dtype)


def has_mixer_kernel(u: Tensor, step_weight: Tensor, training: bool) -> bool:
    """Whether the back end for ``u`` does ``mixer_scan`` in one call."""
    _, channels, rank = step_weight.shape
    return _is_fused(u.device, u.dtype, int(channels), int(rank), training)


@torch.compiler.assume_constant_result
def _is_fused(
    device: torch.device, dtype: torch.dtype, channels: int, rank: int, training: bool
) -> bool:
    is_compiled = select_backend(device, dtype, training=training) == device.type
    return is_compiled and require_kernel(device).can_fuse(channels, rank)
