"""``mixer_scan`` in bfloat16, against the time it takes to move its inputs and output once."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from mmfractal.benchmark.timing import Effort, Timing, measure_replay
from mmfractal.ops import MixerOperands, mixer_scan
from mmfractal.ops.mixer import mixer_scan_op

_ROUTES, _STATES = 4, 6
_MOST_INPUT_SETS = 16


class Shape(NamedTuple):
    batch: int
    side: int  # of the grid
    channels: int


def _stages(batch: int, image_side: int) -> list[Shape]:
    return [Shape(batch, image_side // (4 << stage), 96 << stage) for stage in range(4)]


# Tiny's stages, then the first stage of one huge image.
SHAPES = (*_stages(128, 224), *_stages(32, 224), *_stages(4, 1024), _stages(1, 1536)[0])


def copy_bandwidth(device: torch.device, size: int, effort: Effort) -> float:
    """Bytes read plus bytes written per second, by a copy of ``size`` bytes."""
    source = torch.rand(size // 4, device=device)
    target = torch.empty_like(source)
    return 2 * size / measure_replay(lambda: target.copy_(source), effort).seconds


def make_operands(shape: Shape, device: torch.device) -> MixerOperands:
    """Random operands, in the dtypes and layouts that the mixer gives them under autocast."""
    tokens, weights = (shape.batch, shape.side**2), (_ROUTES, shape.channels)
    rank = math.ceil(shape.channels / 16)
    narrow: dict[str, Any] = {"device": device, "dtype": torch.bfloat16}
    return MixerOperands(
        u=torch.randn(*tokens, shape.channels, **narrow),
        projected=torch.randn(*tokens, _ROUTES, rank + 2 * _STATES, **narrow),
        step_weight=torch.randn(*weights, rank, device=device) / rank**0.5,
        A=-torch.rand(*weights, 1, device=device),
        D=torch.randn(weights, device=device),
        delta_bias=torch.randn(weights, device=device) - 4,
        gamma=torch.full((), 0.5, device=device),
        norm_weight=torch.ones(shape.channels, device=device),
        norm_bias=torch.zeros(shape.channels, device=device),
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
    layout = ("hilbert", "hilbert", "fractal", *grid)
    kept = [mixer_scan_op(*operands, *layout, 1e-5, True)[1:] for operands in inputs]

    def forward(rule: str | None) -> None:
        for operands in inputs:
            mixer_scan(operands, grid, curve="hilbert", rule=rule, rope="fractal")

    def backward() -> None:
        for grad_y, sums_and_moments, operands in zip(gradients, kept, inputs, strict=True):
            torch.ops.mmfractal.mixer_scan_backward(grad_y, *sums_and_moments, *operands, *layout)

    timings: dict[str, Timing] = {
        "forward": measure_replay(lambda: forward("hilbert"), effort),
        "forward_without_fhsc": measure_replay(lambda: forward(None), effort),
        "backward": measure_replay(backward, effort),
    }
    seconds = {name: timing.seconds / sets for name, timing in timings.items()}
    seconds["floor"] = moved / bandwidth
    # Without the fusions a token has u, y and a step for each route, and B and C in float32.
    token_bytes = 2 * shape.channels * (2 + _ROUTES) + 4 * _ROUTES * 2 * _STATES
    seconds["plain_floor"] = shape.batch * shape.side**2 * token_bytes / bandwidth
    return {
        "name": f"{shape.batch} x {shape.side}x{shape.side} x {shape.channels}",
        "forward_over_floor": seconds["forward"] / seconds["floor"],
        "forward_over_plain_floor": seconds["forward"] / seconds["plain_floor"],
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
            "forward within 5x of the plain floor": row["forward_over_plain_floor"] <= 5,
            "backward within 3x of forward": row["backward_over_forward"] <= 3,
            "FHSC under 3%": row["fhsc_share"] < 0.03,
        }
        yield row
