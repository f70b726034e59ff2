"""The one place where a faster equivalent stands in for a block's plain layers.

An equivalent reads the weights of layers that it never calls. So it first asks ``is_stock`` of
each, and returns ``None`` if it does not apply. The plain method then runs.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import _AttrProxy
from torch.nn.modules import module as every_module

from mmfractal.ops import convolve_silu, mixer_scan
from mmfractal.ops.convolution import has_convolution_kernel
from mmfractal.ops.dispatch import is_compiled_in_place, is_traced, shown_to_profiler
from mmfractal.ops.half_block import FirstHalf, SecondHalf, after_scan, before_scan, can_run_halves
from mmfractal.ops.mixer import has_mixer_kernel
from mmfractal.ops.mixer_kernel import mixer_scan_op
from mmfractal.ops.mlp import LeanMlp
from mmfractal.ops.product import Projection, has_products
from mmfractal.ops.transforms import is_transformed

from .layers import ChannelsLastConv2d, DropPathResidual
from .scan import MixerScan

Result = TypeVar("Result")

# Unfused inference on a CPU takes a large map through the MLP in slabs. Their hidden layer stays
# in the cache, where a whole one would be the largest tensor of all, and on fresh pages each time.
_SLAB_FLOATS, _FEWEST_SLAB_TOKENS = 2**18, 1024
_KINDS_AROUND_THE_SCAN = (
    *(nn.LayerNorm, nn.LayerNorm, nn.Linear, nn.Linear),
    *(ChannelsLastConv2d, nn.Sequential, DropPathResidual),
)


def fused_as(
    equivalent: Callable[..., Any],
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Marks a plain method that ``equivalent``, of the same arguments, may stand in for."""

    def decorate(plain: Callable[..., Result]) -> Callable[..., Result]:
        @wraps(plain)
        def step(*arguments: Any, **named: Any) -> Result:
            y = equivalent(*arguments, **named)
            return plain(*arguments, **named) if y is None else y

        return step

    return decorate


def is_stock(
    layer: Any, kind: Any, *, but_for_forward_hooks: bool = False, with_any_options: bool = False
) -> bool:
    """Whether ``layer`` is a ``kind`` as a block builds it, so that nobody misses its call."""
    return (
        _is_stock_class(type(layer), kind)
        and "forward" not in layer.__dict__
        and (but_for_forward_hooks or not layer._forward_hooks)
        and not (layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks)
        and not (every_module._global_forward_hooks or every_module._global_forward_pre_hooks)
        and not (every_module._global_backward_hooks or every_module._global_backward_pre_hooks)
        and (with_any_options or _has_stock_options(layer, kind))
    )


@torch.compiler.assume_constant_result
def _is_stock_class(found: type, kind: Any) -> bool:
    # torch.export may trace a layer through a subclass of its own making.
    is_kind = found is kind or (found.__bases__[1:] == (kind,) and issubclass(found, _AttrProxy))
    home_of_forward = getattr(kind.forward, "__globals__", {}).get("__name__")
    return is_kind and home_of_forward == kind.__module__  # or else the class was patched


def _has_stock_options(layer: Any, kind: Any) -> bool:
    if kind is nn.Linear:
        return _is_plain_weight(layer.weight)
    if kind is nn.LayerNorm:
        is_affine = _is_plain_weight(layer.weight) and _is_plain_weight(layer.bias)
        return is_affine and len(layer.normalized_shape) == 1
    if kind is ChannelsLastConv2d:
        return (
            (layer.kernel_size, layer.padding, layer.padding_mode) == ((3, 3), (1, 1), "zeros")
            and layer.stride == layer.dilation == (1, 1)
            and layer.groups == layer.in_channels == layer.out_channels
            and layer.bias is None
            and _is_plain_weight(layer.weight)
        )
    if kind is nn.GELU:
        return layer.approximate == "none"
    if kind is nn.Sequential:  # the MLP
        return tuple(layer._modules) == ("fc1", "act", "fc2") and all(
            map(is_stock, layer, (nn.Linear, nn.GELU, nn.Linear))
        )
    return True


def _is_plain_weight(weight: Tensor | None) -> bool:
    """Quantising and sharding libraries wrap weights in subclasses. So do tracers."""
    return type(weight) in (nn.Parameter, Tensor) or (weight is not None and is_traced())


def convolve(mixer: Any, u: Tensor) -> Tensor | None:
    """The convolution and its SiLU in one pass of the CPU library."""
    conv = mixer.conv
    if is_stock(conv, ChannelsLastConv2d) and has_convolution_kernel(u, conv.weight):
        return convolve_silu(u, conv.weight)
    return None


def scan_and_normalise(
    mixer: Any, u: Tensor, projected: Tensor, grid: tuple[int, int]
) -> Tensor | None:
    """The step projection, rotation, scan, merge and norm in one call of a compiled library."""
    scan, norm = mixer.scan, mixer.out_norm
    if not (is_stock(scan, MixerScan) and is_stock(norm, nn.LayerNorm)):
        return None
    training = scan.training and torch.is_grad_enabled()
    # In 16 bits, `mixer_scan` also gives the norm the dtype of the sums, with or without a kernel.
    is_narrow = u.dtype in (torch.float16, torch.bfloat16)
    if not (scan.as_operator or is_narrow or has_mixer_kernel(u, mixer.step_up_weight, training)):
        return None
    operands = mixer.scan_operands(u, projected, norm.weight, norm.bias)
    curve, rule, rope, eps = scan.curve, scan.rule, scan.rope, norm.eps
    if scan.as_operator:
        return mixer_scan_op(*operands, curve, rule, rope, *grid, eps, False)[0]
    return mixer_scan(operands, grid, curve=curve, rule=rule, rope=rope, eps=eps, training=training)


def add_mlp(block: Any, x: Tensor) -> Tensor | None:
    """The second half of a block in less memory, on a CPU. Inference overwrites ``x``."""
    if not x.is_cpu or is_traced() or is_transformed():
        return None
    norm, mlp, residual = block.norm2, block.mlp, block.residual
    if torch.is_grad_enabled():
        return residual(x, run_mlp(mlp, norm(x)))
    tokens = max(_SLAB_FLOATS // x.shape[-1], _FEWEST_SLAB_TOKENS)
    if not (
        x.numel() > tokens * x.shape[-1]
        and x.is_contiguous()
        and is_stock(norm, nn.LayerNorm)
        and is_stock(mlp, nn.Sequential, but_for_forward_hooks=True)
        and is_stock(residual, DropPathResidual)
        and not residual.training
    ):
        return None
    for slab in x.view(-1, x.shape[-1]).split(tokens):
        slab += mlp(norm(slab))
    return x


def run_mlp(mlp: Any, x: Tensor) -> Tensor:
    """``mlp(x)``, keeping less for the backward pass."""
    if has_products(x) and is_stock(mlp, nn.Sequential):
        weights = mlp.fc1.weight, mlp.fc1.bias, mlp.fc2.weight, mlp.fc2.bias
        if has_products(x, *weights):
            return LeanMlp.apply(x, *weights)
    return mlp(x)


def project(layer: Any, x: Tensor) -> Tensor:
    """``layer(x)``, for a linear layer."""
    is_usual = has_products(x) and is_stock(layer, nn.Linear) and layer.bias is None
    return linear(x, layer.weight) if is_usual else layer(x)


def linear(x: Tensor, weight: Tensor) -> Tensor:
    return Projection.apply(x, weight) if has_products(x, weight) else F.linear(x, weight)


def has_stock_layers(block: Any) -> bool:
    """Whether all around the block's scan is as it was built, and in evaluation mode."""
    from .mixer import FractalMixer  # which imports this module

    mixer, residual = block.mixer, block.residual
    if not is_stock(mixer, FractalMixer):
        return False
    in_proj, out_proj = mixer.in_proj, mixer.out_proj
    layers = block.norm1, block.norm2, in_proj, out_proj, mixer.conv, block.mlp, residual
    return (
        all(map(is_stock, layers, _KINDS_AROUND_THE_SCAN))
        and in_proj.bias is out_proj.bias is None
        and not residual.training
    )


def infer_fused(block: Any, x: Tensor) -> Tensor | None:
    """A whole block's inference in three calls of the CPU library."""
    if not x.is_cpu or torch.is_grad_enabled() or (is_traced() and not is_compiled_in_place()):
        return None
    if x.ndim != 4 or not has_stock_layers(block):
        return None
    norm1, mixer, norm2, (fc1, _, fc2) = block.norm1, block.mixer, block.norm2, block.mlp
    in_proj, conv, out_proj = mixer.in_proj, mixer.conv, mixer.out_proj
    first = FirstHalf(
        *(norm1.weight, norm1.bias, in_proj.weight, conv.weight),
        *(mixer.step_down_weight, mixer.factor_weight),
    )
    second = SecondHalf(
        out_proj.weight, norm2.weight, norm2.bias, fc1.weight, fc1.bias, fc2.weight, fc2.bias
    )
    if not can_run_halves(x, *first, *second):
        return None
    with shown_to_profiler("mmfractal::block"):
        scanned = mixer.scan_tokens(*before_scan(x, first, norm1.eps), (x.shape[1], x.shape[2]))
        return after_scan(x, scanned, second, norm2.eps)
