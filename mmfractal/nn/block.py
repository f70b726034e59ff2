"""The residual block."""

from collections import OrderedDict
from typing import Any

from torch import Tensor, nn

from mmfractal.ops.recomputation import run_checkpointed

from . import fusion
from .layers import DropPathResidual, linear
from .mixer import FractalMixer

_MLP_RATIO = 4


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
        return run_checkpointed(self._forward, x) if self.with_cp else self._forward(x)

    @fusion.fused_as(fusion.infer_fused)
    def _forward(self, x: Tensor) -> Tensor:
        x = self.residual(x, self.mixer(self.norm1(x)))
        return self._add_mlp(x)

    @fusion.fused_as(fusion.add_mlp)
    def _add_mlp(self, x: Tensor) -> Tensor:
        return self.residual(x, self.mlp(self.norm2(x)))
