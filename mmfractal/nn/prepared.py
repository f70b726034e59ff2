"""The backbone's inference on a GPU in few launches, from weights that are prepared once."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.ops import MixerOperands, mixer_scan
from mmfractal.ops.backends import select_backend
from mmfractal.ops.dispatch import is_traced
from mmfractal.ops.gpu_layers import MOST_CHANNELS, add_and_normalise, filter_and_gate
from mmfractal.ops.routes import ROUTES

from .block import FractalBlock
from .fused_block import has_stock_layers
from .fused_layers import is_stock_scan
from .layers import ChannelsLastConv2d, Downsample
from .stock import is_as_written, is_stock

# For each module within `prepared_weights`, its copies by dtype.
_copies: "WeakKeyDictionary[nn.Module, dict[Any, _Backbone | None]]" = WeakKeyDictionary()


@contextmanager
def prepared_weights(model: nn.Module, precision: str = "float32") -> Iterator[None]:
    """Within this context, the backbones of ``model`` infer on a GPU from a copy of their weights.

    The first forward pass makes the copy, in the dtype of autocast. Change no weight, layer or
    hook until the context ends: a copy cannot notice, since a write to ``.data`` leaves no trace.
    """
    if precision != "float32":
        raise UserError(f"The precision {precision} is unavailable.")
    backbones = [m for m in model.modules() if hasattr(m, "out_norms") and m not in _copies]
    _copies.update({backbone: {} for backbone in backbones})
    try:
        yield
    finally:
        for backbone in backbones:
            del _copies[backbone]


def prepared_copy(backbone: Any, images: Tensor) -> "_Backbone | None":
    """What gives the backbone's feature maps of ``images``, or ``None`` if its layers must run."""
    if is_traced() or backbone not in _copies or torch.is_grad_enabled() or backbone.training:
        return None
    device, copies = images.device, _copies[backbone]
    if images.dtype != torch.float32 or select_backend(device) != "cuda":
        return None
    is_autocast = torch.is_autocast_enabled(device.type)
    dtype = torch.get_autocast_dtype(device.type) if is_autocast else torch.float32
    if (key := (device, dtype)) not in copies:
        copies[key] = _Backbone(backbone, dtype) if _is_as_built(backbone) else None
    return copies[key]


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
        and all(
            len(layer.weight) % 2 == 0 and len(layer.weight) <= MOST_CHANNELS
            for layer in backbone.modules()
            if isinstance(layer, nn.LayerNorm)
        )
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


class _Norm:
    def __init__(self, layer: Any, *shift: Tensor) -> None:
        self.rows, self.eps = torch.stack([layer.weight, layer.bias, *shift]), layer.eps

    def __call__(
        self, residual: Tensor | None, branch: Tensor | None, dtype: torch.dtype, gelu: bool = False
    ) -> Tensor:
        return add_and_normalise(residual, branch, self.rows, self.eps, dtype, gelu)


class _Downsample:
    """The norm adds the convolution's bias, for which cuDNN would take a pass of its own."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        conv = layer.conv
        self.weight = conv.weight.to(dtype, memory_format=torch.channels_last)
        self.options = conv.stride, conv.padding, conv.dilation, conv.groups
        self.norm = _Norm(layer.norm, conv.bias)

    def __call__(self, x: Tensor, dtype: torch.dtype, gelu: bool = False) -> Tensor:
        y = F.conv2d(x.permute(0, 3, 1, 2), self.weight, None, *self.options)
        return self.norm(None, y.permute(0, 2, 3, 1).contiguous(), dtype, gelu)


class _Block:
    def __init__(self, block: Any, dtype: torch.dtype) -> None:
        mixer, (fc1, _, fc2), self.dtype = block.mixer, block.mlp, dtype
        self.norm1, self.norm2 = _Norm(block.norm1), _Norm(block.norm2)
        self.in_proj, self.out_proj = (p.weight.to(dtype) for p in (mixer.in_proj, mixer.out_proj))
        self.taps = mixer.conv.weight[:, 0].permute(1, 2, 0).contiguous()
        selection = torch.cat([mixer.step_down_weight, mixer.factor_weight], dim=1)
        self.projection = selection.flatten(0, 1).to(dtype)
        norm, scan = mixer.out_norm, mixer.scan
        self.scan_weights = *mixer.scan_operands(self.taps, self.taps)[2:-2], norm.weight, norm.bias
        self.options = {"curve": scan.curve, "rule": scan.rule, "rope": scan.rope, "eps": norm.eps}
        self.fc1, self.fc2 = ((fc.weight.to(dtype), fc.bias.to(dtype)) for fc in (fc1, fc2))

    def __call__(self, x: Tensor, pending: Tensor | None) -> Tensor:
        """Adds ``pending`` and the mixer's branch to x (b, H, W, dim). Returns the MLP's branch."""
        grid = x.shape[1], x.shape[2]
        u = F.linear(self.norm1(x, pending, self.dtype), self.in_proj)
        u = filter_and_gate(u, self.taps).flatten(1, 2)
        projected = F.linear(u, self.projection).unflatten(2, (ROUTES, -1))
        scanned = mixer_scan(MixerOperands(u, projected, *self.scan_weights), grid, **self.options)
        normed = self.norm2(x, F.linear(scanned, self.out_proj).view(x.shape), self.dtype)
        return F.linear(self._hidden(normed.flatten(0, 2)), *self.fc2).view(x.shape)

    def _hidden(self, x: Tensor) -> Tensor:
        weight, bias = self.fc1
        if self.dtype != torch.bfloat16:
            return F.gelu(F.linear(x, weight, bias))
        # cuBLAS's GELU is the tanh form, which errs by less than rounding its input would.
        return torch._addmm_activation(bias, x, weight.T, use_gelu=True)


class _Backbone:
    def __init__(self, backbone: Any, dtype: torch.dtype) -> None:
        self.dtype, self.stem = dtype, _Downsample(backbone.stem[0], dtype)
        self.entries = [_Downsample(d, dtype) for d in (backbone.stem[2], *backbone.downsamples)]
        self.stages = [[_Block(block, dtype) for block in blocks] for blocks in backbone.stages]
        self.out_norms = {
            stage: _Norm(backbone.out_norms[str(stage)]) for stage in backbone.out_indices
        }

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast(images.device.type, enabled=False):
            return self._features(images)

    def _features(self, images: Tensor) -> tuple[Tensor, ...]:
        narrow = images.to(self.dtype, memory_format=torch.channels_last).permute(0, 2, 3, 1)
        narrow, features = self.stem(narrow, self.dtype, gelu=True), []
        for stage, (entry, (first, *others)) in enumerate(
            zip(self.entries, self.stages, strict=True)
        ):
            x = entry(narrow, torch.float32)
            pending = first(x, None)  # each block leaves its last addition to the next norm
            for block in others:
                pending = block(x, pending)
            if stage + 1 < len(self.stages):
                narrow = torch.add(x, pending, out=torch.empty_like(pending))
            if norm := self.out_norms.get(stage):
                features.append(norm(x, pending, torch.float32).permute(0, 3, 1, 2).contiguous())
        return tuple(features)
