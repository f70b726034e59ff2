"""Inference from weights that are checked and prepared once, instead of at every call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.ops.backends import select_backend
from mmfractal.ops.dispatch import has_wide_vectors, is_eager, is_traced

from .block import FractalBlock
from .fused_block import has_stock_layers
from .fused_layers import is_stock_scan
from .layers import ChannelsLastConv2d, Downsample
from .prepared_cpu import CpuBackbone, fits_cpu_kernels
from .prepared_gpu import GpuBackbone, fits_gpu_kernels
from .stock import is_as_written, is_stock

PRECISIONS = ("float32", "int8")
Copy = Callable[[Tensor], tuple[Tensor, ...]]


class _Request:
    """One backbone in one context, with its copies by back end, device and dtype."""

    def __init__(self, backbone: Any, int8: bool) -> None:
        self.backbone, self.int8 = backbone, int8
        self.copies: dict[tuple[str, torch.device, torch.dtype], _WatchedCopy | None] = {}


class _WatchedCopy:
    """Looks at lists that were made once, since a walk of the layers would take too long."""

    def __init__(self, backbone: nn.Module, copy: Copy) -> None:
        _, *layers = backbone.modules()
        self.copy, self._weights = copy, list(backbone.parameters())
        self._hooks = [hooks for m in layers for hooks in (m._forward_hooks, m._forward_pre_hooks)]
        self._made_from = self._state()

    def _state(self) -> object:
        weights = [(w.data_ptr(), w.is_inference() or w._version) for w in self._weights]
        return weights, list(map(len, self._hooks))

    def is_stale(self) -> bool:
        return self._state() != self._made_from


# Those of the open contexts. Threads may close theirs in any order.
_requests: dict[str, list[_Request]] = {precision: [] for precision in PRECISIONS}


@contextmanager
def prepared_weights(model: nn.Module, precision: str = "float32") -> Iterator[None]:
    """Within this context, the backbones of ``model`` infer from a copy of their weights.

    The first forward pass makes the copy, and a later one renews it if weights were updated or
    moved, or a layer got a hook. Until the context ends, replace no layer or parameter, and write
    nothing into a weight's ``.data``: a copy cannot notice those.

    Args:
        precision: ``float32`` leaves the arithmetic as it is, or on a GPU as autocast sets it.
            With ``int8``, the matrix products are of 8-bit integers. That needs a CPU with AVX2
            and an unchanged ``FractalMamba``; where it is unavailable, a ``UserError`` says why.
    """
    if precision not in PRECISIONS:
        raise UserError(f"Unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}.")
    int8, backbones = precision == "int8", [m for m in model.modules() if hasattr(m, "out_norms")]
    if int8 and not backbones:
        raise _no_int8(f"{type(model).__name__} has no FractalMamba++ or VMamba backbone")
    for backbone in backbones if int8 else ():
        _check_int8(backbone, next(backbone.parameters()).device)
    requests = [_Request(backbone, int8) for backbone in backbones]
    _requests[precision].extend(requests)
    try:
        yield
    finally:
        for request in requests:
            _requests[precision].remove(request)


def prepared_copy(backbone: Any, images: Tensor) -> Copy | None:
    """What gives the backbone's feature maps of ``images``, or ``None`` if its layers must run."""
    if is_traced():
        return None
    # An inner context that asks for nothing new leaves the outer one's copy in use.
    requests = _requests["int8"] + _requests["float32"]
    if (request := next((r for r in requests if r.backbone is backbone), None)) is None:
        return None
    device = images.device
    is_autocast = device.type in ("cpu", "cuda") and torch.is_autocast_enabled(device.type)
    is_inference = not (torch.is_grad_enabled() or backbone.training)
    if request.int8 and (is_autocast or not is_inference or images.dtype != torch.float32):
        raise _no_int8("it needs float32 images, eval(), no_grad() and no mixed precision")
    if not is_inference or images.dtype != torch.float32 or not images.numel():
        return None
    dtype, backend = torch.get_autocast_dtype(device.type), select_backend(device)
    if backend == "cpu" and (is_autocast or not (request.int8 or is_eager(images))):
        return None
    key = backend, device, dtype if is_autocast else torch.float32
    if key not in request.copies or ((kept := request.copies[key]) and kept.is_stale()):
        if request.int8:
            _check_int8(backbone, device)
        copy: Copy | None = None
        if backend == "cuda" and _is_as_built(backbone) and fits_gpu_kernels(backbone):
            copy = GpuBackbone(backbone, key[2])
        elif backend == "cpu" and _can_prepare_on_cpu(backbone):
            copy = CpuBackbone(backbone, request.int8)
        request.copies[key] = _WatchedCopy(backbone, copy) if copy else None
    return kept.copy if (kept := request.copies[key]) else None


def refuse_int8(backbone: nn.Module, images: Tensor) -> None:
    """Before its layers run, which have no int8. A compiled graph is guarded by this too."""
    if any(request.backbone is backbone for request in _requests["int8"].copy()) and len(images):
        raise _no_int8("the model is compiled or traced, or reads the backbone's inner streams")


def _can_prepare_on_cpu(backbone: Any) -> bool:
    return has_wide_vectors() and _is_as_built(backbone) and fits_cpu_kernels(backbone)


def _check_int8(backbone: Any, device: torch.device) -> None:
    if device.type != "cpu":
        raise _no_int8(f"it runs on a CPU, and the model is on {device}")
    if select_backend(device) != "cpu" or not has_wide_vectors():
        raise _no_int8("it needs the compiled cpu back end, on an x86 processor with AVX2")
    if not backbone.training and not _can_prepare_on_cpu(backbone):
        raise _no_int8("the backbone has a changed layer, a hook, or weights that are not float32")


def _no_int8(reason: str) -> UserError:
    return UserError(f"The precision int8 is unavailable: {reason}.")


def _is_as_built(backbone: Any) -> bool:
    stem, stages, norms = backbone.stem, backbone.stages, backbone.out_norms.values()
    return (
        is_as_written(backbone.streams, "mmfractal.nn.backbone")
        and all(_is_plain_sequence(layers) for layers in (stem, *stages))
        and len(stem) == 3
        and is_stock(stem[1], nn.GELU)
        and all(map(_is_plain_downsample, (stem[0], stem[2], *backbone.downsamples)))
        and all(_is_plain_block(block) for blocks in stages for block in blocks)
        and all(is_stock(norm, nn.LayerNorm) for norm in norms)
        and all(weight.dtype == torch.float32 for weight in backbone.parameters())
    )


def _is_plain_sequence(layers: Any) -> bool:
    return is_stock(layers, nn.Sequential, with_any_options=True) and len(layers) > 0


def _is_plain_downsample(layer: Any) -> bool:
    return (
        is_stock(layer, Downsample)
        and is_stock(layer.norm, nn.LayerNorm)
        and is_stock(layer.conv, ChannelsLastConv2d, with_any_options=True)
        and type(layer.conv.weight) is type(layer.conv.bias) is type(layer.norm.weight)
        and layer.conv.padding_mode == "zeros"
    )


def _is_plain_block(block: Any) -> bool:
    return (
        is_stock(block, FractalBlock)
        and has_stock_layers(block)
        and is_stock_scan(block.mixer.scan, block.mixer.out_norm)
    )
