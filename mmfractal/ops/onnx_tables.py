"""A grid's routes, chunks and angles in an ONNX graph.

A graph for one size stores them. One for any size repeats ``mmfractal.geometry``, with every step
of the curve as an element of one tensor.
"""

import math
from typing import Any, TypeAlias

import numpy as np
import torch
from onnxscript import FLOAT, INT64, ir, script
from onnxscript import opset18 as op

from mmfractal.geometry.angles import _frequencies, rotary_phases

from .routes import ROUTES, GridRoutes

#: The steps in a chunk. More would let its accumulated decay overflow.
CHUNK = 8
# In each of a tile's tensors: few enough for the cache, and enough to share among threads.
_TILE_VALUES = 400_000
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


def constant(values: Any) -> Any:
    return op.Constant(value=ir.tensor(np.asarray(values, order="C")))


def _range(count: Any, stride: Any = None) -> Any:
    return op.Range(constant(0), op.Squeeze(count), constant(1) if stride is None else stride)


def _ceil_div(x: Any, divisor: Any) -> Any:
    return op.Div(op.Sub(x + divisor, 1), divisor)


def _route_orders(curve: str, height: Any, width: Any) -> Any:
    """(4, L)"""
    one = constant([1])
    pairs = (width, height), (height, width), (one, width), (width, one)
    length, depth, along, across = (op.Unsqueeze(op.Concat(*x, axis=0), [1]) for x in pairs)
    steps = _range(height * width)
    if curve == "raster":
        orders = op.Mod(steps, length) * along + op.Div(steps, length) * across
    else:
        shape = op.Concat(constant([2]), height * width, axis=0)
        state = constant(0), steps, length, depth, along, across
        orders = _hilbert(op.Concat(*(op.Expand(x, shape) for x in state), axis=0))
        orders = op.Reshape(orders, [2, -1])  # a Loop forgets the rank, which a Scan needs
    return op.Concat(orders, op.Gather(orders, height * width - one - steps, axis=1), axis=0)


def _edge_cuts(length: Any, rule: str | None) -> tuple[Any, Any]:
    """The step after each edge's source, and its target. One more edge carries zeros to step 0."""
    zero = constant([0])
    if rule is None:
        return zero, zero
    parts = op.Div(length, constant(_POWERS_OF_FOUR))
    parts = op.Compress(parts, op.GreaterOrEqual(parts, 4), axis=0)
    saves, targets = op.Add(op.Div(parts, 8), 1), op.Div(op.Mul(parts, 7), 8)
    return op.Concat(zero, saves, axis=0), op.Concat(zero, targets, axis=0)


def grid_tables(
    curve: str, rule: str | None, rope: str | None, height: Any, width: Any, states: int
) -> dict[str, Any]:
    """Constants for a fixed grid, and else computed by the graph.

    The routes are cut into segments, after each edge's source and before its target, and those into
    C chunks of T steps. A segment's last chunk is filled up.

    Returns:
        ``rows`` (C, K, T): each step's row in (L, K). ``back`` (K, L): each token's row in
        (C, K, T). ``exists`` (C, 1, 1, T): 0 for filling. ``links`` (C, 4): the chunks left
        in the segment, the slot that keeps the state before this chunk, the slot from which the
        chunk starts, and the slot that an edge adds. ``slots`` (1,) counts those: the first holds
        zeros, and the last any state that is no edge's source. With ``rope``, ``cos`` and ``sin``
        (K, 1, N / 2, 1, L).
    """
    if isinstance(height, int) and isinstance(width, int):
        arrays = _stored_tables(GridRoutes(curve, rule, height, width))
        if rope is not None:
            phases = rotary_phases(rope, curve, height, width, states, torch.float32).numpy()
            arrays["cos"], arrays["sin"] = phases.transpose(3, 1, 2, 0)[:, :, None, :, None]
        return {name: constant(array) for name, array in arrays.items()}
    height, width = (op.Reshape(side, [1]) for side in (height, width))
    order = _route_orders(curve, height, width)
    every_step = op.Expand(_range(height * width), op.Shape(order))
    step_of_token = op.ScatterElements(order, order, every_step, axis=1)
    tables = _computed_tables(order, step_of_token, rule)
    if rope is not None:
        tables["cos"], tables["sin"] = _phases(rope, step_of_token, height, width, states // 2)
    return tables


def tiled(tables: dict[str, Any], batch: Any, channels: int) -> tuple[Any, Any, Any, Any]:
    """``rows``, ``exists`` and ``links`` of a batch in equal tiles, and ``back`` (b, K, L).

    The last tile is filled up with chunks whose results are not used.
    """
    rows, back = (op.Cast(tables[name], to=INT64.dtype) for name in ("rows", "back"))
    chunks = op.Shape(rows, end=1)
    total = chunks * batch
    length = _ceil_div(
        total, _ceil_div(op.Mul(total, ROUTES * CHUNK * channels), constant(_TILE_VALUES))
    )
    chosen = op.Mod(_range(_ceil_div(total, length) * length), total)
    chosen = op.Reshape(chosen, op.Concat(constant([-1]), length, axis=0))
    image, chunk = op.Unsqueeze(op.Div(chosen, chunks), [2, 3]), op.Mod(chosen, chunks)
    return (
        op.Gather(rows, chunk) + image * op.Size(back),
        *(op.Gather(tables[name], chunk) for name in ("exists", "links")),
        back + op.Unsqueeze(_range(batch), [1, 2]) * op.Size(rows),
    )


def _stored_tables(routes: GridRoutes) -> dict[str, np.ndarray]:
    order, length = routes.order(torch.device("cpu")).numpy(), routes.height * routes.width
    saves, targets = np.array([(-1, 0), *routes.edges()]).T + np.array([[1], [0]])
    cuts = np.union1d(saves, targets)
    counts = (np.diff(cuts, append=length) + CHUNK - 1) // CHUNK
    ends, segment = counts.cumsum(), np.searchsorted(cuts, range(length), "right") - 1
    places = np.arange(length) + ((ends - counts) * CHUNK - cuts)[segment]
    steps = np.full((counts.sum(), 1, CHUNK), -1)
    steps.flat[places] = range(length)
    starts, edges = steps[:, :, 0], np.arange(len(saves))
    left = ends[segment[starts]] - np.arange(len(starts))[:, None]
    save = np.where(starts == saves, edges, -1).max(1, keepdims=True)
    slot_of_edge = save[places[saves] // CHUNK, 0]  # several may have one source
    source = np.where(starts == targets, slot_of_edge, 0).max(1, keepdims=True)
    is_first = starts == 0  # of an image, which starts from zeros
    route, places = np.arange(ROUTES)[:, None], places[order.argsort()]
    return {
        "rows": (order[route, steps] * ROUTES + route).astype(np.int32),
        "back": (places + (places // CHUNK * (ROUTES - 1) + route) * CHUNK).astype(np.int32),
        "exists": (steps >= 0).astype(np.float32)[:, None],
        "links": np.hstack([left, np.where(is_first, -1, save), save, source]),
        "slots": np.array([len(edges) + 1]),
    }


def _computed_tables(order: Any, step_of_token: Any, rule: str | None) -> dict[str, Any]:
    """``_stored_tables``, line by line."""
    length, chunk = op.Shape(order, start=1), constant(CHUNK)
    saves, targets = _edge_cuts(length, rule)
    cuts = op.Unique(op.Concat(saves, targets, axis=0))[0]
    counts = _ceil_div(op.Concat(op.Slice(cuts, [1], op.Shape(cuts)), length, axis=0) - cuts, chunk)
    ends, is_past = (
        op.CumSum(counts, constant(0)),
        op.GreaterOrEqual(_range(length), op.Unsqueeze(cuts, [1])),
    )
    segment = op.Sub(op.ReduceSum(op.Cast(is_past, to=INT64.dtype), [0], keepdims=0), 1)
    places = _range(length) + op.Gather((ends - counts) * chunk - cuts, segment)
    steps = op.Expand(constant(-1), op.ReduceSum(counts) * chunk)
    steps = op.Reshape(op.ScatterElements(steps, places, _range(length)), [-1, 1, CHUNK])
    starts, edges = op.Gather(steps, constant(0), axis=2), _range(op.Shape(saves))
    left = op.Gather(ends, op.Gather(segment, starts)) - op.Unsqueeze(
        _range(op.Shape(starts, end=1)), [1]
    )
    save = op.ReduceMax(op.Where(op.Equal(starts, saves), edges, -1), [1])
    slot_of_edge = op.Gather(op.Reshape(save, [-1]), op.Div(op.Gather(places, saves), chunk))
    source = op.ReduceMax(op.Where(op.Equal(starts, targets), slot_of_edge, 0), [1])
    route, places = constant(np.arange(ROUTES)[:, None]), op.Gather(places, step_of_token)
    rows = op.Gather(op.Mul(order, ROUTES) + route, steps, axis=1)
    return {
        "rows": op.Transpose(op.Squeeze(rows, [2]), perm=[1, 0, 2]),
        "back": places + (op.Mul(op.Div(places, chunk), ROUTES - 1) + route) * chunk,
        "exists": op.Unsqueeze(op.Cast(op.GreaterOrEqual(steps, 0), to=FLOAT.dtype), [1]),
        "links": op.Concat(left, op.Where(op.Equal(starts, 0), -1, save), save, source, axis=1),
        "slots": op.Add(op.Shape(edges), 1),
    }


def _phases(mode: str, step_of_token: Any, height: Any, width: Any, pairs: int) -> list[Any]:
    """The cosine and sine of ``rotary_angles``, each (4, 1, pairs, 1, L)."""
    steps = _range(height * width)

    def wide(x: Any) -> Any:
        return op.Cast(x, to=ir.DataType.DOUBLE)

    def turned(descriptors: Any, count: int, index: Any) -> Any:
        """(4, L, count, 2). ONNX Runtime has long lacked a cosine of doubles."""
        angles = op.Unsqueeze(descriptors, [1, 2]) * constant(_frequencies(count)[:, None])
        both = op.Cast(op.Sin(angles + constant([math.pi / 2, 0])), to=FLOAT.dtype)
        return op.Gather(both, op.Expand(index, op.Shape(step_of_token)))

    if mode == "1d":
        groups = [(wide(steps), pairs, step_of_token)]
    else:
        divides = op.Equal(op.Mod(steps, constant(_POWERS_OF_FOUR[1:, None])), 0)
        level = op.ReduceSum(op.Where(divides, op.Sign(steps), 0), [0], keepdims=0)
        levels = np.arange(len(_POWERS_OF_FOUR), dtype=float) * (mode == "fractal")
        groups = [
            (wide(_range(height)) / wide(height), (pairs + 2) // 3, op.Div(steps, width)),
            (wide(_range(width)) / wide(width), (pairs + 1) // 3, op.Mod(steps, width)),
            (constant(levels), pairs // 3, op.Gather(level, step_of_token)),
        ]
    both = op.Concat(*(turned(*group) for group in groups if group[1]), axis=2)
    both = op.Unsqueeze(op.Transpose(both, perm=[3, 0, 2, 1]), [2, 4])
    return [op.Gather(both, constant(part)) for part in (0, 1)]
