"""Our operators in ONNX's standard ones, as many for any number of tokens.

``mixer_scan`` is the CUDA kernel's algorithm. One ``Scan`` takes all C chunks through their T steps
side by side, and a second carries the states from chunk to chunk, with FHSC. Both are about sqrt(L)
long.
"""

import math
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import torch
from onnxscript import FLOAT, graph, ir, script
from onnxscript import opset18 as op

from mmfractal.geometry.angles import rotary_phases

from . import onnx_tables
from .boxes import best_boxes
from .routes import GridRoutes, plan_chunks

OPSET = 18
Floats: TypeAlias = FLOAT[...]  # of any rank
_CPU = torch.device("cpu")


@script(default_opset=op)
def _within_chunks(
    start: Floats, decays: Floats, drives: Floats, Bs: Floats, Cs: Floats
) -> tuple[Floats, Floats]:
    @graph()
    def advance(
        state: Floats, decay: Floats, drive: Floats, B: Floats, C: Floats
    ) -> tuple[Floats, Floats]:
        later = decay * state + drive * B
        return later, op.MatMul(C, later)

    final, outputs = op.Scan(
        start, decays, drives, Bs, Cs,
        body=advance, num_scan_inputs=4, scan_input_axes=[1, 1, 1, 1], scan_output_axes=[1],
    )  # fmt: skip
    return final, outputs


@script(default_opset=op)
def _across_chunks(
    start: Floats,
    no_slots: Floats,
    decays: Floats,
    gains: Floats,
    saves: Floats,
    injections: Floats,
) -> Floats:
    @graph()
    def carry(state, slots, decay, gain, save, injection):  # type: ignore[no-untyped-def]
        # ONNX Script would hold the outer function to the annotations of this one.
        kept = slots + save * state
        entering = state + op.ReduceSum(injection * kept, op.Constant(value_ints=[0]), keepdims=0)
        return decay * entering + gain, kept, entering

    _last, _slots, entered = op.Scan(
        start, no_slots, decays, gains, saves, injections,
        body=carry, num_scan_inputs=4, scan_input_axes=[1, 1, 0, 0], scan_output_axes=[1],
    )  # fmt: skip
    return entered


def _route_tables(routes: GridRoutes) -> dict[str, np.ndarray]:
    """Indexes between grid order and (T, C, K), whose short chunks end in steps of size 0."""
    order = routes.order(_CPU).numpy()
    count, length = order.shape
    start, stop, save, inject = plan_chunks(length, routes.edges(), math.isqrt(length)).numpy().T
    steps = start + np.arange((stop - start).max(), dtype=np.int32)[:, None]
    exists = steps < stop
    tokens = order.T[np.minimum(steps, length - 1)]
    places = np.arange(tokens.size, dtype=np.int32).reshape(tokens.shape)
    back = np.empty_like(order)
    back[np.arange(count), tokens[exists]] = places[exists]
    slots = np.arange(max(len(routes.edges()), 1)).reshape(-1, 1, 1, 1, 1)
    return {
        "tokens": tokens,
        "rows": tokens + length * np.arange(count, dtype=np.int32),
        "exists": exists[..., None, None].astype(np.float32),
        "back": back,
        "save": np.equal.outer(save, slots).astype(np.float32),
        "inject": np.equal.outer(inject, slots).astype(np.float32),
    }


def translations() -> dict[Any, Any]:
    """A ``custom_translation_table`` for one call of ``torch.onnx.export``."""
    constants: dict[tuple[Any, ...], Any] = {}  # the blocks of a stage share their tables

    def shared(array: np.ndarray) -> Any:
        key = array.shape, array.tobytes()
        if key not in constants:
            constants[key] = op.Constant(value=ir.tensor(np.ascontiguousarray(array)))
        return constants[key]

    @cache
    def tables_of(
        curve: str, rule: Any, rope: Any, height: Any, width: Any, states: int
    ) -> tuple[dict[str, Any], list[Any]]:
        """Of routes and of phases: constants for a fixed grid, and else computed by the graph."""
        if isinstance(height, int) and isinstance(width, int):
            arrays = _route_tables(GridRoutes(curve, rule, height, width))
            tables = {name: shared(array) for name, array in arrays.items()}
            if rope is None:
                return tables, []
            phases = rotary_phases(rope, curve, height, width, states, torch.float32).numpy()
            return tables, [shared(x[:, :, None, :, None]) for x in phases.transpose(3, 1, 0, 2)]
        height, width = (op.Reshape(side, [1]) for side in (height, width))
        tables = onnx_tables.route_tables(curve, rule, height, width)
        steps = tables["step_of_token"]
        return tables, onnx_tables.phases(rope, steps, height, width, states // 2) if rope else []

    def rotated(factors: Any, cos: Any, sin: Any) -> Any:
        """(b, K, L, 2N), by (K, L, 1, N / 2, 1)."""
        pairs = op.Reshape(factors, [0, 0, 0, 2, -1, 2])
        real, imaginary = (op.Gather(pairs, [part], axis=5) for part in (0, 1))
        turned = real * cos - imaginary * sin, real * sin + imaginary * cos
        return op.Reshape(op.Concat(*turned, axis=5), [0, 0, 0, -1])

    def mixer_scan(
        u: Any, projected: Any, step_weight: Any, A: Any, D: Any, delta_bias: Any, gamma: Any,
        norm_weight: Any, norm_bias: Any, curve: str, rule: Any, rope: Any, height: Any,
        width: Any, eps: float, keep: bool,
    ) -> tuple[Any, ...]:  # fmt: skip
        routes, channels, rank = map(int, step_weight.shape)
        states = (int(projected.shape[3]) - rank) // 2
        tables, phases = tables_of(curve, rule, rope, height, width, states)

        def along_routes(x: Any, size: int) -> Any:
            """(b, K, L, size) -> (b, T, C, K, size)"""
            return op.Gather(op.Reshape(x, [0, -1, size]), tables["rows"], axis=1)

        def part(x: Any, start: int, stop: int) -> Any:
            return op.Slice(x, [start], [stop], [-1])

        def zeros(*leading: Any) -> Any:
            """(b, *leading, K, N, E)"""
            last = op.Constant(value_ints=[routes, states, channels])
            sizes = op.Concat(op.Shape(u, end=1), *leading, last, axis=0)
            return op.ConstantOfShape(sizes)

        by_route = op.Transpose(projected, perm=[0, 2, 1, 3])
        delta = op.MatMul(part(by_route, 0, rank), op.Transpose(step_weight, perm=[0, 2, 1]))
        step = op.Softplus(delta + op.Unsqueeze(delta_bias, [1]))
        step = along_routes(step, channels) * tables["exists"]
        factors = part(by_route, rank, rank + 2 * states)
        if phases:
            factors = rotated(factors, *phases)
        factors = along_routes(factors, 2 * states)
        B, C = part(factors, 0, states), part(factors, states, 2 * states)

        log_decay = step * op.Squeeze(A, [2])
        drive = step * op.Gather(u, tables["tokens"], axis=1)
        gains, local = _within_chunks(
            zeros(op.Shape(tables["save"], end=1)),
            *(op.Unsqueeze(x, [4]) for x in (op.Exp(log_decay), drive)),
            *(op.Unsqueeze(B, [5]), op.Unsqueeze(C, [4])),
        )
        survival = op.Exp(op.CumSum(log_decay, op.Constant(value_int=1)))
        start = zeros()
        entering = _across_chunks(
            *(start, start * op.Gather(tables["save"], op.Constant(value_int=0))),
            op.Unsqueeze(op.Gather(survival, op.Constant(value_int=-1), axis=1), [3]),
            *(gains, tables["save"], tables["inject"] * gamma),
        )
        carried = op.MatMul(op.Transpose(C, perm=[0, 2, 3, 1, 4]), entering)
        y = op.Squeeze(local, [4]) + survival * op.Transpose(carried, perm=[0, 3, 1, 2, 4])
        y = op.Gather(op.Reshape(y, [0, -1, channels]), tables["back"], axis=1)
        y = op.ReduceSum(y, [1], keepdims=0) + u * op.ReduceSum(D, [0])
        unused = (op.Constant(value=ir.tensor(np.empty(0, np.float32))) for _ in range(2))
        return op.LayerNormalization(y, norm_weight, norm_bias, epsilon=eps)[0], *unused

    return {
        torch.ops.mmfractal.mixer_scan.default: mixer_scan,
        torch.ops.aten.gelu.default: _gelu,
        best_boxes._opoverload: _best_boxes,
    }


def _gelu(x: Any, approximate: str = "none") -> Any:
    """In the order of operations that ONNX Runtime fuses, which that of PyTorch's own is not."""
    if approximate == "tanh":
        curve = op.Tanh(op.Mul(x + op.Mul(op.Pow(x, 3.0), 0.044715), math.sqrt(2 / math.pi)))
    else:
        curve = op.Erf(op.Div(x, math.sqrt(2)))
    return op.Mul(x * op.Add(curve, 1.0), 0.5)


def _best_boxes(boxes: Any, scores: Any, overlap: float, limit: int) -> Any:
    boxes, scores = op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1])
    kept = op.NonMaxSuppression(boxes, scores, [limit], [overlap])
    kept = op.Gather(kept, op.Constant(value_int=2), axis=1)
    return op.Slice(op.Pad(kept, [0, limit], -1), [0], [limit])
