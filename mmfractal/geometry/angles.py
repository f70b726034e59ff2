"""The angles of FA-RoPE, the fractal-aware rotary encoding, and of its two ablations."""

from collections.abc import Callable

import torch
from torch import Tensor

from .curves import route_orders
from .hierarchy import hierarchy_levels

ROPE_MODES = ("fractal", "2d", "1d")
_BASE = 10_000.0


def _frequencies(pairs: int) -> Tensor:
    return _BASE ** (-torch.arange(pairs, dtype=torch.float64) / max(pairs, 1))


def _tabulate(
    function: Callable[[Tensor], Tensor], mode: str, curve: str, height: int, width: int, pairs: int
) -> Tensor:
    """``function`` of every angle, (H*W, 4, pairs), evaluated once for each distinct angle."""
    if mode not in ROPE_MODES:
        raise ValueError(f"Unknown rope {mode!r}; choose from {', '.join(ROPE_MODES)}.")

    def turn(descriptors: Tensor, count: int) -> Tensor:
        return function(descriptors[..., None] * _frequencies(count))

    order = route_orders(curve, height, width)
    steps = torch.arange(height * width)
    step_of_token = torch.empty_like(order).scatter_(1, order, steps.expand_as(order)).T
    if mode == "1d":
        return turn(steps, pairs)[step_of_token]
    level = hierarchy_levels(height * width)[step_of_token]
    row, column = (torch.arange(side, dtype=torch.float64) / side for side in (height, width))
    by_level = turn(torch.arange(int(level.max()) + 1) * (mode == "fractal"), pairs // 3)
    groups = (
        turn(row.view(height, 1, 1), (pairs + 2) // 3),
        turn(column.view(1, width, 1), (pairs + 1) // 3),
        by_level[level.view(height, width, -1)],
    )
    return torch.cat([x.expand(height, width, len(order), -1) for x in groups], -1).flatten(0, 1)


def rotary_angles(mode: str, curve: str, height: int, width: int, d_state: int) -> Tensor:
    """The angle of each pair of states, in grid order: float64 (H*W, 4 routes, d_state / 2).

    ``fractal`` shares the pairs among row / H, column / W and the hierarchy level of the
    route's step (equations 5 to 8). ``2d`` leaves the third group still. ``1d`` turns every
    pair by the step itself.
    """
    return _tabulate(lambda angle: angle, mode, curve, height, width, d_state // 2)


def rotary_phases(
    mode: str, curve: str, height: int, width: int, d_state: int, dtype: torch.dtype
) -> Tensor:
    """The cosine and sine of ``rotary_angles``: (H*W, 4 routes, d_state / 2, 2), contiguous."""

    def phase(angle: Tensor) -> Tensor:
        return torch.complex(angle.cos().to(dtype), angle.sin().to(dtype))

    phases = _tabulate(phase, mode, curve, height, width, d_state // 2)
    return torch.view_as_real(phases.contiguous())
