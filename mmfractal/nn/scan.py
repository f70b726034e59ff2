"""What the two hosts, VMamba and Vim, share: the scan as a layer, its options and its start."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.geometry import ROPE_MODES
from mmfractal.geometry.curves import check_curve
from mmfractal.geometry.hierarchy import check_edge_rule
from mmfractal.ops import MixerOperands, sequence_scan
from mmfractal.ops.operands import Operands
from mmfractal.ops.rotation import expand_steps, rotate_factors
from mmfractal.ops.routes import GridRoutes
from mmfractal.ops.scan import scan_and_merge

_INITIAL_STEP_RANGE = (0.001, 0.1)


class MixerScan(nn.Module):
    """The paper's method: serialise, rotate, scan with skip edges, and merge."""

    #: Trace as ``mmfractal::mixer_scan`` on every back end, for ONNX to translate.
    as_operator = False

    def __init__(self, curve: str, rule: str | None, rope: str | None) -> None:
        super().__init__()
        self.curve, self.rule, self.rope = curve, rule, rope

    def forward(self, operands: MixerOperands, grid: tuple[int, int]) -> Tensor:
        """(b, L, E), in grid order."""
        u, projected, step_weight, A, D, step_bias, gamma = operands[:7]
        delta, factors = expand_steps(projected, step_weight)

        # Serialise: four routes along the curve, and the skip edges between their steps.
        routes = GridRoutes(self.curve, self.rule, *grid)

        # Rotate (FA-RoPE): B is the key and C the query.
        if self.rope is not None:
            factors = rotate_factors(factors, self.rope, self.curve, grid)
        B, C = factors.chunk(2, dim=3)

        # Scan each route, adding gamma times the source's state at each edge's target (FHSC).
        # Merge: each token gets the sum of its four outputs. ops/reference.py is this as a loop.
        training = self.training and torch.is_grad_enabled()
        return scan_and_merge(Operands(u, delta, A, B, C, D, step_bias, gamma), routes, training)


class SequenceScan(nn.Module):
    """``sequence_scan`` as a layer that hooks can watch."""

    def __init__(self, rule: str | None) -> None:
        super().__init__()
        self.rule = rule

    def forward(self, *operands: Any) -> Tensor:
        """Of ``u``, ``delta``, A, B, C, D, ``delta_bias`` and ``gamma``, which may be ``None``."""
        *plain, bias, gamma = operands
        training = self.training and torch.is_grad_enabled()
        return sequence_scan(
            *plain, rule=self.rule, delta_bias=bias, gamma=gamma, training=training
        )


def check_options(curve: str, fhsc: str | None, rope: str | None, d_state: int) -> None:
    check_curve(curve)
    if fhsc is not None:
        check_edge_rule(fhsc)
    if rope not in (*ROPE_MODES, None):
        raise UserError(f"Unknown rope {rope!r}; choose from {(*ROPE_MODES, None)}.")
    if d_state < 1:
        raise UserError(f"d_state must be at least 1, got {d_state}.")
    if rope is not None and d_state % 2:
        raise UserError(
            f"rope={rope!r} turns pairs of states, so d_state must be even, not {d_state}. "
            f"rope=None allows any size."
        )


def uniform(bound: float, *shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def initial_step_bias(*shape: int) -> nn.Parameter:
    """The inverse softplus of log-uniform step sizes."""
    low, high = map(math.log, _INITIAL_STEP_RANGE)
    return nn.Parameter(torch.empty(shape).uniform_(low, high).exp().expm1().log())
