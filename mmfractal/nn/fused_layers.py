"""Calls of a block's layers. Each function has one shortcut, and ends with what it stands for."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfractal.ops import MixerOperands, convolve_silu, mixer_scan
from mmfractal.ops.convolution import has_convolution_kernel
from mmfractal.ops.mixer import has_mixer_kernel, mixer_scan_op
from mmfractal.ops.mlp import LeanMlp
from mmfractal.ops.product import Projection, has_products
from mmfractal.utils.sources import are_unedited

from .layers import ChannelsLastConv2d, call_widened
from .scan import MixerScan
from .stock import is_stock


def linear(x: Tensor, weight: Tensor) -> Tensor:
    if has_products(x, weight) and are_unedited(__name__):
        return Projection.apply(x, weight)
    return F.linear(x, weight)


def project(layer: Any, x: Tensor) -> Tensor:
    if has_products(x) and is_stock(layer, nn.Linear) and layer.bias is None:
        return linear(x, layer.weight)
    return layer(x)


def conv_silu(conv: Any, x: Tensor) -> Tensor:
    if is_stock(conv, ChannelsLastConv2d) and has_convolution_kernel(x, conv.weight):
        return convolve_silu(x, conv.weight)
    return F.silu(conv(x))


def run_mlp(mlp: Any, x: Tensor) -> Tensor:
    if has_products(x) and is_stock(mlp, nn.Sequential):
        weights = mlp.fc1.weight, mlp.fc1.bias, mlp.fc2.weight, mlp.fc2.bias
        if has_products(x, *weights):
            return LeanMlp.apply(x, *weights)
    return mlp(x)


def scan_and_normalise(
    scan: Any, norm: Any, operands: MixerOperands, grid: tuple[int, int]
) -> Tensor:
    """(b, L, E), in the dtype of the operands' tokens."""
    if is_stock_scan(scan, norm) and _gains_from_one_call(scan, operands):
        return _in_one_call(scan, norm, operands, grid)
    return call_widened(norm, scan(operands, grid)).to(operands.u.dtype)


def is_stock_scan(scan: Any, norm: Any) -> bool:
    return (
        is_stock(scan, MixerScan)
        and is_stock(norm, nn.LayerNorm)
        and are_unedited("mmfractal.ops.rotation")
    )


def _gains_from_one_call(scan: MixerScan, operands: MixerOperands) -> bool:
    u, training = operands.u, scan.training and torch.is_grad_enabled()
    # In 16 bits, `mixer_scan` also gives the norm the dtype of the sums, with or without a kernel.
    is_narrow = u.dtype in (torch.float16, torch.bfloat16)
    return scan.as_operator or is_narrow or has_mixer_kernel(u, operands.step_weight, training)


def _in_one_call(
    scan: MixerScan, norm: nn.LayerNorm, operands: MixerOperands, grid: tuple[int, int]
) -> Tensor:
    operands = MixerOperands(*operands[:-2], norm.weight, norm.bias)
    curve, rule, rope, eps = scan.curve, scan.rule, scan.rope, norm.eps
    if scan.as_operator:
        return mixer_scan_op(*operands, curve, rule, rope, *grid, eps, False)[0]
    training = scan.training and torch.is_grad_enabled()
    return mixer_scan(operands, grid, curve=curve, rule=rule, rope=rope, eps=eps, training=training)
