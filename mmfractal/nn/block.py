"""The residual block."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmfractal.ops.dispatch import is_traced

from .fusion import infer_fused, run_mlp
from .layers import DropPathResidual, linear
from .mixer import FractalMixer

_MLP_RATIO = 4
# Unfused inference on a CPU takes a large map through the MLP in slabs. Their hidden layer stays
# in the cache, where a whole one would be the largest tensor of all, and on fresh pages each time.
_SLAB_FLOATS, _FEWEST_SLAB_TOKENS = 2**18, 1024


class FractalBlock(nn.Module):
    """Pre-norm mixer, then pre-norm MLP: (b, H, W, dim) -> (b, H, W, dim).

    Args:
        with_cp: recompute the block in the backward pass instead of keeping its activations.
        **mixer_options: passed to ``FractalMixer``.
    """

    def __init__(
        self, dim: int, drop_path_rate: float = 0.0, with_cp: bool = False, **mixer_options: Any
    ) -> None:
        super().__init__()
        self.with_cp = with_cp
        self.norm1 = nn.LayerNorm(dim)
        self.mixer = FractalMixer(dim, **mixer_options)
        self.norm2 = nn.LayerNorm(dim)
        hidden = _MLP_RATIO * dim
        self.mlp = nn.Sequential(
            OrderedDict(fc1=linear(dim, hidden), act=nn.GELU(), fc2=linear(hidden, dim))
        )
        self.residual = DropPathResidual(drop_path_rate)

    def forward(self, x: Tensor) -> Tensor:
        if self.with_cp and torch.is_grad_enabled():
            return checkpoint(self._forward, x, use_reentrant=False)
        return self._forward(x)

    def _forward(self, x: Tensor) -> Tensor:
        is_inference = x.is_cpu and not (self.training or torch.is_grad_enabled() or is_traced())
        if is_inference and (y := infer_fused(self, x)) is not None:
            return y
        x = self.residual(x, self.mixer(self.norm1(x)))
        if not (is_inference and x.is_contiguous()):
            return self._add_mlp(x)
        slabs = x.view(-1, x.shape[-1]).split(max(_SLAB_FLOATS // x.shape[-1], _FEWEST_SLAB_TOKENS))
        if len(slabs) == 1:
            return self._add_mlp(x)
        for slab in slabs:
            slab += self.mlp(self.norm2(slab))
        return x

    def _add_mlp(self, x: Tensor) -> Tensor:
        return self.residual(x, run_mlp(self.mlp, self.norm2(x)))
