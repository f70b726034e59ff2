"""Our operators in ONNX's standard ones."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from onnxscript import opset18 as op

from .boxes import best_boxes
from .onnx_scan import scan_tiles
from .onnx_tables import CHUNK, constant, grid_tables, tiled

OPSET = 18


def _rotated(factors: Any, cos: Any, sin: Any, pairs: int) -> Any:
    """(b, L, K, 2N), by (K, 1, N / 2, 1, L). With tokens last, the operators have long rows."""
    factors = op.Reshape(op.Transpose(factors, perm=[0, 2, 3, 1]), [0, 0, 2, pairs, 2, -1])
    real, imaginary = op.Split(factors, axis=4, num_outputs=2)
    turned = op.Concat(real * cos - imaginary * sin, real * sin + imaginary * cos, axis=3)
    return op.Transpose(op.Reshape(turned, [0, 0, 4 * pairs, -1]), perm=[0, 3, 1, 2])


def translations() -> dict[Any, Any]:
    """A ``custom_translation_table`` for one call of ``torch.onnx.export``."""
    tables_of, tilings = cache(grid_tables), dict[Any, Any]()  # the blocks of a stage share both

    def mixer_scan(
        u: Any, projected: Any, step_weight: Any, A: Any, D: Any, delta_bias: Any, gamma: Any,
        norm_weight: Any, norm_bias: Any, curve: str, rule: Any, rope: Any, height: Any,
        width: Any, eps: float, keep: bool,
    ) -> tuple[Any, ...]:  # fmt: skip
        routes, channels, rank = map(int, step_weight.shape)
        states = (int(projected.shape[3]) - rank) // 2
        tables, batch = tables_of(curve, rule, rope, height, width, states), op.Shape(u, end=1)
        if (key := (curve, rule, height, width, channels, u.shape[0])) not in tilings:
            tilings[key] = tiled(tables, batch, channels)
        *by_tile, back = tilings[key]

        low_rank = op.Slice(projected, [0], [rank], [3])
        factors = op.Slice(projected, [rank], [rank + 2 * states], [3])
        if rope is not None:
            factors = _rotated(factors, tables["cos"], tables["sin"], states // 2)
        B, C = op.Split(op.Reshape(factors, [-1, 2 * states]), axis=1, num_outputs=2)
        # A column of ones lets the product add the bias.
        low_rank = op.Pad(op.Reshape(low_rank, [-1, rank]), [0, 0, 0, 1], 1.0)
        weight = op.Concat(step_weight, op.Unsqueeze(delta_bias, [2]), axis=2)
        weight, A = (op.Transpose(x, perm=[0, 2, 1]) for x in (weight, A))
        slots = op.Concat(tables["slots"], constant([routes, states, channels]), axis=0)
        tokens = op.Reshape(u, [-1, channels])
        y = scan_tiles(
            *(tokens, low_rank, weight, op.Tile(A, [1, CHUNK, 1]), B, C),
            *(gamma, op.ConstantOfShape(slots), *by_tile),
        )

        y = op.Reshape(op.Gather(op.Reshape(y, [-1, channels]), back), [0, 0, -1])
        y = op.MatMul(constant(np.ones((1, routes), np.float32)), y)  # ReduceSum is slower
        # On three axes, this sum and the norm would be fused into a slower operator.
        y = op.Reshape(y, [-1, channels]) + tokens * op.ReduceSum(D, [0])
        y = op.LayerNormalization(y, norm_weight, norm_bias, epsilon=eps)[0]
        return op.Reshape(y, op.Shape(u)), *(constant(np.empty(0, np.float32)) for _ in range(2))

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
