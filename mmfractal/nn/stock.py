"""The one rule for every shortcut: it may skip only layers whose call nobody would miss."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import _AttrProxy
from torch.nn.modules import module as every_module

from mmfractal.ops.dispatch import is_traced
from mmfractal.utils.sources import are_unedited

from .layers import ChannelsLastConv2d


def is_stock(layer: Any, kind: Any, *, with_any_options: bool = False) -> bool:
    """Whether ``layer`` is an unedited ``kind`` as a block builds it, without hooks or patches."""
    return (
        _is_stock_class(type(layer), kind)
        and "forward" not in layer.__dict__
        and not (layer._forward_hooks or layer._forward_pre_hooks)
        and not (layer._backward_hooks or layer._backward_pre_hooks)
        and not (every_module._global_forward_hooks or every_module._global_forward_pre_hooks)
        and not (every_module._global_backward_hooks or every_module._global_backward_pre_hooks)
        and (with_any_options or _has_stock_options(layer, kind))
    )


@torch.compiler.assume_constant_result
def _is_stock_class(found: type, kind: Any) -> bool:
    # torch.export may trace a layer through a subclass of its own making.
    is_kind = found is kind or (found.__bases__[1:] == (kind,) and issubclass(found, _AttrProxy))
    return is_kind and is_as_written(kind.forward, kind.__module__)


def is_as_written(method: Any, module: str) -> bool:
    """Whether it is still that module's, which is unedited, as is the one that calls the layers."""
    is_its_own = getattr(method, "__globals__", {}).get("__name__") == module
    return is_its_own and are_unedited(module, "mmfractal.nn.fused_layers")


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
