"""What the two hosts, VMamba and Vim, share: the scan as a layer, its options and its start."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.geometry import CURVES, EDGE_RULES, ROPE_MODES
from mmfractal.ops import MixerOperands, mixer_scan, sequence_scan

_INITIAL_STEP_RANGE = (0.001, 0.1)


class MixerScan(nn.Module):
    """``mixer_scan`` as a layer that hooks can watch."""

    def __init__(self, curve: str, rule: str | None, rope: str | None) -> None:
        super().__init__()
        self.curve, self.rule, self.rope = curve, rule, rope

    def forward(self, operands: MixerOperands, grid: tuple[int, int], eps: float) -> Tensor:
        training = self.training and torch.is_grad_enabled()
        return mixer_scan(
            operands,
            grid,
            curve=self.curve,
            rule=self.rule,
            rope=self.rope,
            eps=eps,
            training=training,
        )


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
    for name, value, choices in (
        ("curve", curve, CURVES),
        ("fhsc", fhsc, (*EDGE_RULES, None)),
        ("rope", rope, (*ROPE_MODES, None)),
    ):
        if value not in choices:
            raise UserError(f"Unknown {name} {value!r}; choose from {choices}.")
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
