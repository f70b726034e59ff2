"""The residual block."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.ops.recomputation import run_checkpointed

from .fused_block import can_fuse, run_fused
from .fused_layers import run_mlp
from .layers import DropPathResidual, linear
from .mixer import FractalMixer


class FractalBlock(nn.Module):
    """Pre-norm mixer, then pre-norm MLP: (b, H, W, dim) -> (b, H, W, dim).

    Args:
        with_cp: recompute the block in the backward pass instead of keeping its activations.
        mlp_ratio: the MLP's hidden width, as a multiple of ``dim``.
        mixer: is called as ``mixer(dim, **mixer_options)``, and keeps the shape of its input.
    """

    def __init__(
        self,
        dim: int,
        drop_path_rate: float = 0.0,
        with_cp: bool = False,
        *,
        mlp_ratio: float = 4.0,
        mixer: Callable[..., nn.Module] = FractalMixer,
        **mixer_options: Any,
    ) -> None:
        super().__init__()
        if (hidden := int(mlp_ratio * dim)) < 1:
            raise UserError(f"An mlp_ratio of {mlp_ratio} leaves no channel of {dim}.")
        self.with_cp = with_cp
        self.norm1 = nn.LayerNorm(dim)
        self.mixer: Any = mixer(dim, **mixer_options)
        self.norm2 = nn.LayerNorm(dim)
        self.mlp = nn.Sequential(
            OrderedDict(fc1=linear(dim, hidden), act=nn.GELU(), fc2=linear(hidden, dim))
        )
        self.residual = DropPathResidual(drop_path_rate)

    def forward(self, x: Tensor) -> Tensor:
        if can_fuse(self, x):  # never once this file, or one of the layers, is changed
            return run_fused(self, x)

        def add_branches(x: Tensor) -> Tensor:
            x = self.residual(x, self.mixer(self.norm1(x)))
            return self.residual(x, run_mlp(self.mlp, self.norm2(x)))

        return run_checkpointed(add_branches, x) if self.with_cp else add_branches(x)
