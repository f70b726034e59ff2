"""The scan in bfloat16, against the time it takes to move its inputs and output once."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from mmfractal.benchmark.timing import Effort, Timing, measure_replay
from mmfractal.ops.library import grid_scan_op
from mmfractal.ops.operands import Operands

_ROUTES, _STATES = 4, 6
_MOST_INPUT_SETS = 16


class Shape(NamedTuple):
    batch: int
    side: int  # of the grid
    channels: int


def _stages(batch: int, image_side: int) -> list[Shape]:
    return [Shape(batch, image_side // (4 << stage), 96 << stage) for stage in range(4)]


# Tiny's stages, then the first stage of one huge image and of a large batch.
SHAPES = (*_stages(32, 224), *_stages(4, 1024), _stages(1, 1536)[0], _stages(128, 224)[0])


def copy_bandwidth(device: torch.device, size: int, effort: Effort) -> float:
    """Bytes read plus bytes written per second, by a copy of ``size`` bytes."""
    source = torch.rand(size // 4, device=device)
    target = torch.empty_like(source)
    return 2 * size / measure_replay(lambda: target.copy_(source), effort).seconds


def make_operands(shape: Shape, device: torch.device) -> Operands:
    """Random operands, in the dtypes and layouts that the mixer gives them under autocast."""
    tokens, weights = (shape.batch, shape.side**2), (_ROUTES, shape.channels)
    narrow: dict[str, Any] = {"device": device, "dtype": torch.bfloat16}
    B, C = torch.randn(*tokens, _ROUTES, 2 * _STATES, device=device).chunk(2, dim=3)
    return Operands(
        u=torch.randn(*tokens, shape.channels, **narrow),
        delta=torch.randn(_ROUTES, *tokens, shape.channels, **narrow).permute(1, 2, 0, 3),
        A=-torch.rand(*weights, 1, device=device),
        B=B,
        C=C,
        D=torch.randn(weights, device=device),
        delta_bias=torch.randn(weights, device=device) - 4,
        gamma=torch.full((), 0.5, device=device),
    )


def _measure_shape(
    shape: Shape, device: torch.device, bandwidth: float, cache_bytes: int, effort: Effort
) -> dict[str, Any]:
    inputs = [make_operands(shape, device)]
    moved = sum(x.nbytes for x in inputs[0]) + inputs[0].u.nbytes
    # A replay goes through several sets, so that none is still in the cache at its next turn.
    sets = min(math.ceil(cache_bytes / moved), _MOST_INPUT_SETS)
    inputs += [make_operands(shape, device) for _ in range(sets - 1)]
    gradients = [torch.randn_like(operands.u) for operands in inputs]
    grid = (shape.side, shape.side)

    def forward(rule: str | None) -> None:
        for operands in inputs:
            grid_scan_op(*operands, "hilbert", rule, *grid)

    def backward() -> None:
        for grad_y, operands in zip(gradients, inputs, strict=True):
            torch.ops.mmfractal.grid_scan_backward(grad_y, *operands, "hilbert", "hilbert", *grid)

    timings: dict[str, Timing] = {
        "forward": measure_replay(lambda: forward("hilbert"), effort),
        "forward_without_fhsc": measure_replay(lambda: forward(None), effort),
        "backward": measure_replay(backward, effort),
    }
    seconds = {name: timing.seconds / sets for name, timing in timings.items()}
    seconds["floor"] = moved / bandwidth
    return {
        "name": f"{shape.batch} x {shape.side}x{shape.side} x {shape.channels}",
        "forward_over_floor": seconds["forward"] / seconds["floor"],
        "backward_over_forward": seconds["backward"] / seconds["forward"],
        "fhsc_share": 1 - seconds["forward_without_fhsc"] / seconds["forward"],
        **{f"{name}_us": 1e6 * value for name, value in seconds.items()},
        "spread": max(timing.spread for timing in timings.values()),
    }


def benchmark_scan(
    device: torch.device, effort: Effort, shapes: Sequence[Shape] = SHAPES, cache_bytes: int = 2**28
) -> Iterator[dict[str, Any]]:
    """One row for the copy that sets the floor, then one for each shape.

    Args:
        cache_bytes: a size that the GPU's cache is well short of.
    """
    bandwidth = copy_bandwidth(device, 4 * cache_bytes, effort)
    yield {"name": "copy", "gigabytes_per_second": bandwidth / 1e9}
    for shape in shapes:
        row = _measure_shape(shape, device, bandwidth, cache_bytes, effort)
        row["targets_met"] = {
            "forward within 5x of the floor": row["forward_over_floor"] <= 5,
            "backward within 3x of forward": row["backward_over_forward"] <= 3,
            "FHSC under 3%": row["fhsc_share"] < 0.03,
        }
        yield row
