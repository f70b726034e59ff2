"""From each token's choices to the scan's step sizes, and to B and C turned by FA-RoPE."""

import torch
from torch import Tensor

from mmfractal.geometry.angles import rotary_phases
from mmfractal.geometry.cache import GridCache

from .gpu_tables import phases_on_gpu

_phases = GridCache(lambda *key: (rotary_phases(*key),), 32, phases_on_gpu)


def cached_phases(
    device: torch.device,
    mode: str,
    curve: str,
    grid: tuple[int, int],
    d_state: int,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """``rotary_phases`` on ``device``. Do not write to it."""
    return _phases.get(device, mode, curve, *grid, d_state, dtype)[0]


def expand_steps(projected: Tensor, step_weight: Tensor) -> tuple[Tensor, Tensor]:
    """(b, L, K, R + 2N) -> the steps (b, L, K, E), and B beside C (b, L, K, 2N)."""
    rank = step_weight.shape[2]
    low_rank, factors = projected[..., :rank], projected[..., rank:]
    by_route = low_rank.transpose(1, 2) @ step_weight.mT.to(projected.dtype)
    return by_route.transpose(1, 2), factors


def rotate_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn neighbouring pairs along the last axis of x (..., 2P), given (..., P) tables."""
    real, imaginary = x.unflatten(-1, (-1, 2)).unbind(-1)
    turned = real * cos - imaginary * sin, real * sin + imaginary * cos
    return torch.stack(turned, dim=-1).flatten(-2)


def rotate_factors(factors: Tensor, mode: str, curve: str, grid: tuple[int, int]) -> Tensor:
    """Encode positions in B and C, which lie side by side in ``factors`` (b, L, 4, 2N)."""
    dtype = torch.promote_types(factors.dtype, torch.float32)
    phases = cached_phases(factors.device, mode, curve, grid, factors.shape[3] // 2, dtype)
    cos, sin = phases[:, :, None].unbind(-1)
    return rotate_pairs(factors.unflatten(3, (2, -1)), cos, sin).flatten(3)
