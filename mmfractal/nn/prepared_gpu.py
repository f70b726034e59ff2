"""The backbone's inference on a GPU in few launches, from weights that are prepared once."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfractal.ops import MixerOperands, mixer_scan
from mmfractal.ops.gpu_layers import MOST_CHANNELS, add_and_normalise, filter_and_gate
from mmfractal.ops.routes import ROUTES


def fits_gpu_kernels(backbone: nn.Module) -> bool:
    widths = (len(m.weight) for m in backbone.modules() if isinstance(m, nn.LayerNorm))
    return all(width % 2 == 0 and width <= MOST_CHANNELS for width in widths)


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


class GpuBackbone:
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
