"""Small layers on channels-last (b, H, W, C) tensors."""

import torch
from torch import Tensor, nn

from mmfractal.errors import UserError


def linear(in_features: int, out_features: int, bias: bool = True) -> nn.Linear:
    """A linear layer with VMamba's initialisation."""
    layer = nn.Linear(in_features, out_features, bias=bias)
    nn.init.trunc_normal_(layer.weight, std=0.02)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def call_widened(layer: nn.Module, x: Tensor) -> Tensor:
    """``layer(x)``, also for a float16 layer and a float32 x, which may not fit in float16."""
    weights = layer.named_parameters() if x.dtype == torch.float32 else ()
    widened = {name: weight.float() for name, weight in weights if weight.dtype == torch.float16}
    return torch.func.functional_call(layer, widened, (x,)) if widened else layer(x)


class ChannelsLastConv2d(nn.Conv2d):
    """A convolution of (b, H, W, C). Both permutations are views."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Downsample(nn.Module):
    """(b, H, W, in_channels) -> (b, ceil(H / 2), ceil(W / 2), out_channels)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv = ChannelsLastConv2d(in_channels, out_channels, 3, stride=2, padding=1)
        self.norm = nn.LayerNorm(out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class DropPathResidual(nn.Module):
    """Adds a branch to its input. In training, each sample skips it with probability ``rate``."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        if not 0 <= rate < 1:
            raise UserError(f"A drop path rate must lie in [0, 1), got {rate}.")
        self.rate = rate

    def forward(self, x: Tensor, branch: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x + branch
        keep = x.new_empty(x.shape[0], *[1] * (x.ndim - 1)).bernoulli_(1 - self.rate)
        return torch.addcmul(x, branch, keep / (1 - self.rate))

    def extra_repr(self) -> str:
        return f"rate={self.rate:.3g}"
