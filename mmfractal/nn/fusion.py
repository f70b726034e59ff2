"""A block's faster paths on a CPU. They pass its layers by, so they decline a customised block."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.ops.dispatch import is_plain_cpu
from mmfractal.ops.half_block import FirstHalf, SecondHalf, after_scan, before_scan, can_run_halves
from mmfractal.ops.mlp import LeanMlp

from .layers import DropPathResidual
from .mixer import FractalMixer

_TYPES = (*[nn.LayerNorm] * 2, *[nn.Linear] * 2, DropPathResidual)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def infer_fused(block: Any, x: Tensor) -> Tensor | None:
    """The result of a ``FractalBlock`` in three calls of the library, or ``None``."""
    norm1, mixer, norm2, mlp = block.norm1, block.mixer, block.norm2, block.mlp
    if type(mixer) is not FractalMixer or not (mixer.has_usual_conv() and _is_usual_mlp(mlp)):
        return None
    in_proj, out_proj, conv, fc1, fc2 = mixer.in_proj, mixer.out_proj, mixer.conv, mlp.fc1, mlp.fc2
    layers = (norm1, norm2, in_proj, out_proj, block.residual)
    if tuple(map(type, layers)) != _TYPES or _is_customised(mixer, conv, *layers):
        return None
    first = FirstHalf(
        *(norm1.weight, norm1.bias, in_proj.weight, conv.weight),
        *(mixer.step_down_weight, mixer.factor_weight),
    )
    second = SecondHalf(
        out_proj.weight, norm2.weight, norm2.bias, fc1.weight, fc1.bias, fc2.weight, fc2.bias
    )
    is_usual = in_proj.bias is out_proj.bias is None and x.ndim == 4 and not layers[-1].training
    if not (is_usual and can_run_halves(x, *first, *second)):
        return None
    is_profiled = torch.autograd._profiler_enabled()  # which sees no direct call
    with torch.profiler.record_function("mmfractal::block") if is_profiled else nullcontext():
        scanned = mixer.scan_tokens(*before_scan(x, first, norm1.eps), (x.shape[1], x.shape[2]))
        return after_scan(x, scanned, second, norm2.eps)


def run_mlp(mlp: Any, x: Tensor) -> Tensor:
    """``mlp(x)``, keeping less for the backward pass."""
    if torch.is_grad_enabled() and is_plain_cpu(x) and _is_usual_mlp(mlp):
        weights = mlp.fc1.weight, mlp.fc1.bias, mlp.fc2.weight, mlp.fc2.bias
        if is_plain_cpu(*weights):
            return LeanMlp.apply(x, *weights)
    return mlp(x)


def _is_usual_mlp(mlp: Any) -> bool:
    return (
        type(mlp) is nn.Sequential
        and tuple(map(type, mlp)) == (nn.Linear, nn.GELU, nn.Linear)
        and tuple(mlp._modules) == ("fc1", "act", "fc2")
        and vars(mlp.act)["approximate"] == "none"
        and not _is_customised(mlp, *mlp)
    )


def _is_customised(*modules: nn.Module) -> bool:
    everywhere = vars(nn.modules.module)
    return any(everywhere[f"_global{hooks}"] for hooks in _HOOKS) or any(
        "forward" in own or any(map(own.get, _HOOKS)) for own in map(vars, modules)
    )
