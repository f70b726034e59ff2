"""A whole block's inference on a CPU, in three calls: before the scan, the scan, and after it."""

from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.ops.dispatch import is_compiled_in_place, is_traced, shown_to_profiler
from mmfractal.ops.half_block import FirstHalf, SecondHalf, after_scan, before_scan, can_run_halves
from mmfractal.utils.sources import are_unedited

from .fused_layers import scan_and_normalise
from .layers import ChannelsLastConv2d, DropPathResidual
from .mixer import FractalMixer
from .stock import is_stock

_KINDS_AROUND_THE_SCAN = (
    *(nn.LayerNorm, nn.LayerNorm, nn.Linear, nn.Linear),
    *(ChannelsLastConv2d, nn.Sequential, DropPathResidual),
)


def has_stock_layers(block: Any) -> bool:
    """Whether all around the block's scan is as it was built, and in evaluation mode."""
    mixer, residual = block.mixer, block.residual
    if not (are_unedited("mmfractal.nn.block") and is_stock(mixer, FractalMixer)):
        return False
    in_proj, out_proj = mixer.in_proj, mixer.out_proj
    layers = block.norm1, block.norm2, in_proj, out_proj, mixer.conv, block.mlp, residual
    return (
        all(map(is_stock, layers, _KINDS_AROUND_THE_SCAN))
        and in_proj.bias is out_proj.bias is None
        and not residual.training
    )


def can_fuse(block: Any, x: Tensor) -> bool:
    if not x.is_cpu or torch.is_grad_enabled() or (is_traced() and not is_compiled_in_place()):
        return False
    if x.ndim != 4 or not has_stock_layers(block):
        return False
    first, second = halves(block)
    return can_run_halves(x, *first, *second)


def run_fused(block: Any, x: Tensor) -> Tensor:
    """(b, H, W, dim) -> (b, H, W, dim), where ``can_fuse`` allows it."""
    mixer, (first, second) = block.mixer, halves(block)
    with shown_to_profiler("mmfractal::block"):
        operands = mixer.scan_operands(*before_scan(x, first, block.norm1.eps))
        scanned = scan_and_normalise(mixer.scan, mixer.out_norm, operands, (x.shape[1], x.shape[2]))
        return after_scan(x, scanned, second, block.norm2.eps)


def halves(block: Any) -> tuple[FirstHalf, SecondHalf]:
    norm1, mixer, norm2, (fc1, _, fc2) = block.norm1, block.mixer, block.norm2, block.mlp
    first = FirstHalf(
        *(norm1.weight, norm1.bias, mixer.in_proj.weight, mixer.conv.weight),
        *(mixer.step_down_weight, mixer.factor_weight),
    )
    second = SecondHalf(
        mixer.out_proj.weight, norm2.weight, norm2.bias, fc1.weight, fc1.bias, fc2.weight, fc2.bias
    )
    return first, second
