"""A grid's routes, chunks and angles in ONNX operators, for a graph that takes any size.

It repeats ``mmfractal.geometry``, with every step of the curve as an element of one tensor.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from onnxscript import FLOAT, INT64, ir, script
from onnxscript import opset18 as op

from mmfractal.geometry.angles import _frequencies

CURVES = ("hilbert", "raster")
EDGE_RULES = ("hilbert", None)
Integers: TypeAlias = INT64[...]  # of any rank
_POWERS_OF_FOUR = 4 ** np.arange(13)


@script(default_opset=op)
def _hilbert(state: Integers) -> Integers:
    """Each step follows the curve's recursion into its own part, until that part is a line.

    The state is one tensor, since ONNX Script mixes up the results of a loop that has several.
    """
    goes_on = op.Size(state) > 0
    while goes_on:
        corner, step, length, depth, along, across = op.Split(state, num_outputs=6)
        is_line = op.Min(length, depth) == 1
        is_halved = is_line | (length * 2 > depth * 3)
        side = op.Where(is_halved, length, depth)
        half = side / 2
        rise = half + op.Where(side > 2, half % 2, 0)
        head, left = op.Where(is_line, length, rise), length / 2
        second_start = op.Where(is_halved, head * depth, rise * left)
        third_start = op.Where(is_halved, length * depth, second_start + length * (depth - rise))
        in_first, in_third = step < second_start, step >= third_start
        is_turned = op.Not(is_halved) & (in_first | in_third)

        step = step - op.Where(in_first, 0, op.Where(in_third, third_start, second_start))
        second_corner = op.Where(is_halved, head * along, rise * across)
        third_corner = (length - 1) * along + (rise - 1) * across
        corner = corner + op.Where(in_first, 0, op.Where(in_third, third_corner, second_corner))
        kept_length = op.Where(is_halved, op.Where(in_first, head, length - head), length)
        kept_depth = op.Where(is_halved, depth, depth - rise)
        depth = op.Where(is_turned, op.Where(in_first, left, length - left), kept_depth)
        length = op.Where(is_turned, rise, kept_length)
        turned_along = op.Where(in_third, -across, across)
        across = op.Where(is_turned, op.Where(in_third, -along, along), across)
        along = op.Where(is_turned, turned_along, along)
        state = op.Concat(corner, step, length, depth, along, across, axis=0)
        goes_on = op.ReduceMax(op.Min(length, depth), keepdims=0) > 1
    start, offset, _, rows, along_row, along_column = op.Split(state, num_outputs=6)
    return start + offset * op.Where(rows == 1, along_row, along_column)


def _constant(values: Any) -> Any:
    return op.Constant(value=ir.tensor(np.asarray(values)))


def _range(count: Any, stride: Any = None) -> Any:
    return op.Range(_constant(0), op.Squeeze(count), _constant(1) if stride is None else stride)


def _route_orders(curve: str, height: Any, width: Any) -> Any:
    """(4, L)"""
    one = _constant([1])
    pairs = (width, height), (height, width), (one, width), (width, one)
    length, depth, along, across = (op.Unsqueeze(op.Concat(*x, axis=0), [1]) for x in pairs)
    steps = _range(height * width)
    if curve == "raster":
        orders = op.Mod(steps, length) * along + op.Div(steps, length) * across
    else:
        shape = op.Concat(_constant([2]), height * width, axis=0)
        state = _constant(0), steps, length, depth, along, across
        orders = _hilbert(op.Concat(*(op.Expand(x, shape) for x in state), axis=0))
        orders = op.Reshape(orders, [2, -1])  # a Loop forgets the rank, which a Scan needs
    return op.Concat(orders, op.Gather(orders, height * width - one - steps, axis=1), axis=0)


def _edge_cuts(length: Any, rule: str | None) -> tuple[Any, Any]:
    """The step after each edge's source, and its target. One more edge carries zeros to step 0."""
    zero = _constant([0])
    if rule is None:
        return zero, zero
    parts = op.Div(length, _constant(_POWERS_OF_FOUR))
    parts = op.Compress(parts, op.GreaterOrEqual(parts, 4), axis=0)
    saves, targets = op.Add(op.Div(parts, 8), 1), op.Div(op.Mul(parts, 7), 8)
    return op.Concat(zero, saves, axis=0), op.Concat(zero, targets, axis=0)


def route_tables(curve: str, rule: str | None, height: Any, width: Any) -> dict[str, Any]:
    """Those of a fixed grid, and the ``step_of_token`` (4, L). Sides have the shape (1,)."""
    length, order, routes = height * width, _route_orders(curve, height, width), np.arange(4)
    every_step = op.Expand(_range(length), op.Shape(order))
    step_of_token = op.ScatterElements(order, order, every_step, axis=1)

    longest = op.Squeeze(op.Cast(op.Sqrt(op.Cast(length, to=FLOAT.dtype)), to=INT64.dtype))
    saves, targets = _edge_cuts(length, rule)
    start = op.Unique(op.Concat(_range(length, longest), saves, targets, axis=0))[0]
    count = op.Shape(start)
    stop = op.Concat(op.Slice(start, [1], count), length, axis=0)
    within = op.Unsqueeze(_range(longest), [1])
    exists = op.Less(start + within, stop)
    tokens = op.Gather(op.Transpose(order), op.Where(exists, start + within, 0))
    # Chunk by chunk, the places that exist are in the order of the steps.
    places = op.Reshape(op.Transpose(within * count + _range(count)), [-1])
    places = op.Compress(places, op.Reshape(op.Transpose(exists), [-1]), axis=0)

    def marks(mask: Any, axes: list[int]) -> Any:
        return op.Unsqueeze(op.Cast(mask, to=FLOAT.dtype), axes)

    return {
        "tokens": tokens,
        "rows": tokens + length * _constant(routes),
        "exists": marks(exists, [2, 3]),
        "back": op.Mul(op.Gather(places, step_of_token), 4) + _constant(routes[:, None]),
        "save": marks(op.Equal(op.Unsqueeze(start, [1]), saves), [2, 3, 4, 5]),
        "inject": marks(op.Equal(op.Unsqueeze(start, [1]), targets), [2, 3, 4, 5]),
        "step_of_token": step_of_token,
    }


def phases(mode: str, step_of_token: Any, height: Any, width: Any, pairs: int) -> list[Any]:
    """The cosine and sine of ``rotary_angles``, each (4, L, 1, pairs, 1)."""
    steps = _range(height * width)

    def wide(x: Any) -> Any:
        return op.Cast(x, to=ir.DataType.DOUBLE)

    def turned(descriptors: Any, count: int, index: Any) -> Any:
        """(4, L, count, 2). ONNX Runtime has long lacked a cosine of doubles."""
        angles = op.Unsqueeze(descriptors, [1, 2]) * _constant(_frequencies(count)[:, None])
        both = op.Cast(op.Sin(angles + _constant([math.pi / 2, 0])), to=FLOAT.dtype)
        return op.Gather(both, op.Expand(index, op.Shape(step_of_token)))

    if mode == "1d":
        groups = [(wide(steps), pairs, step_of_token)]
    else:
        divides = op.Equal(op.Mod(steps, _constant(_POWERS_OF_FOUR[1:, None])), 0)
        level = op.ReduceSum(op.Where(divides, op.Sign(steps), 0), [0], keepdims=0)
        levels = np.arange(len(_POWERS_OF_FOUR), dtype=float) * (mode == "fractal")
        groups = [
            (wide(_range(height)) / wide(height), (pairs + 2) // 3, op.Div(steps, width)),
            (wide(_range(width)) / wide(width), (pairs + 1) // 3, op.Mod(steps, width)),
            (_constant(levels), pairs // 3, op.Gather(level, step_of_token)),
        ]
    both = op.Concat(*(turned(*group) for group in groups if group[1]), axis=2)
    return [op.Gather(op.Unsqueeze(both, [2]), [part], axis=4) for part in (0, 1)]
