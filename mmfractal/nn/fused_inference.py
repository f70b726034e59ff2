"""A block's inference on a CPU in three calls of the library, which pass its layers by."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.ops.half_block import FirstHalf, SecondHalf, after_scan, before_scan, can_run_halves

from .layers import DepthwiseConvSiLU, DropPathResidual
from .mixer import FractalMixer

_TYPES = (*[nn.LayerNorm] * 2, *[nn.Linear] * 4, nn.GELU, DepthwiseConvSiLU, DropPathResidual)


def infer_fused(block: Any, x: Tensor) -> Tensor | None:
    """The result of a ``FractalBlock``; ``None`` if a layer was replaced or has a hook."""
    norm1, mixer, norm2, mlp = block.norm1, block.mixer, block.norm2, block.mlp
    if type(mixer) is not FractalMixer or type(mlp) is not nn.Sequential or len(mlp) != 3:
        return None
    (fc1, act, fc2), in_proj, out_proj, conv = mlp, mixer.in_proj, mixer.out_proj, mixer.conv
    layers = (norm1, norm2, in_proj, out_proj, fc1, fc2, act, conv, block.residual)
    if tuple(map(type, layers)) != _TYPES or _is_customised(mixer, mlp, *layers):
        return None
    first = FirstHalf(
        *(norm1.weight, norm1.bias, in_proj.weight, conv.weight),
        *(mixer.step_down_weight, mixer.factor_weight),
    )
    second = SecondHalf(
        out_proj.weight, norm2.weight, norm2.bias, fc1.weight, fc1.bias, fc2.weight, fc2.bias
    )
    is_usual = in_proj.bias is out_proj.bias is None and act.approximate == "none" and x.ndim == 4
    if not (is_usual and can_run_halves(x, *first, *second)):
        return None
    is_profiled = torch.autograd._profiler_enabled()  # which sees no direct call
    with torch.profiler.record_function("mmfractal::block") if is_profiled else nullcontext():
        scanned = mixer.scan_tokens(*before_scan(x, first, norm1.eps), (x.shape[1], x.shape[2]))
        return after_scan(x, scanned, second, norm2.eps)


def _is_customised(*modules: nn.Module) -> bool:
    everywhere = nn.modules.module
    return bool(everywhere._global_forward_hooks or everywhere._global_forward_pre_hooks) or any(
        m._forward_hooks or m._forward_pre_hooks or m.training or "forward" in vars(m)
        for m in modules
    )
