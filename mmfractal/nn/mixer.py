"""The token mixer: VMamba v2's, on a fractal curve, with FHSC and FA-RoPE."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .layers import ChannelsLastConv2d, linear
from .rotary import rotate_factors
from .scan import Scan, check_options, initial_step_bias, uniform

ROUTES = 4


class FractalMixer(nn.Module):
    """(b, H, W, dim) -> (b, H, W, dim). The options are those of ``FractalMamba``.

    The scan's weights are bare parameters, so that a toolbox's rule for initialising every
    linear layer cannot overwrite them.
    """

    def __init__(
        self,
        dim: int,
        ssm_ratio: float = 1.0,
        curve: str = "hilbert",
        fhsc: str | None = "hilbert",
        rope: str | None = "fractal",
        d_state: int = 6,
    ) -> None:
        super().__init__()
        check_options(curve, fhsc, rope, d_state)
        self.curve, self.fhsc, self.rope, self.d_state = curve, fhsc, rope, d_state
        channels, rank = int(ssm_ratio * dim), math.ceil(dim / 16)

        self.in_proj = linear(dim, channels, bias=False)
        self.conv = ChannelsLastConv2d(
            channels, channels, 3, padding=1, groups=channels, bias=False
        )
        # The step size is a low-rank function of the token. `factor_weight` gives B, then C.
        self.step_down_weight = uniform(channels**-0.5, ROUTES, rank, channels)
        self.step_up_weight = uniform(rank**-0.5, ROUTES, channels, rank)
        self.step_bias = initial_step_bias(ROUTES, channels)
        self.factor_weight = uniform(channels**-0.5, ROUTES, 2 * d_state, channels)
        self.A_log = nn.Parameter(torch.zeros(ROUTES, channels, 1))
        self.D = nn.Parameter(torch.ones(ROUTES, channels))
        self.gamma = None if fhsc is None else nn.Parameter(torch.zeros(()))
        self.scan = Scan(curve, fhsc)
        self.out_norm = nn.LayerNorm(channels)
        self.out_proj = linear(channels, dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        grid = x.shape[1], x.shape[2]
        u = F.silu(self.conv(self.in_proj(x)).flatten(1, 2))
        factors = F.linear(u, self.factor_weight.flatten(0, 1)).unflatten(2, (ROUTES, -1))
        if self.rope is not None:
            factors = rotate_factors(factors, self.rope, self.curve, grid)
        B, C = factors.chunk(2, dim=3)
        A = -self.A_log.to(torch.promote_types(u.dtype, torch.float32)).exp()
        y = self.scan(u, self._step_sizes(u), A, B, C, self.D, self.step_bias, self.gamma, grid)
        return self.out_proj(self._normalise(y, u.dtype)).unflatten(1, grid)

    def _step_sizes(self, u: Tensor) -> Tensor:
        """(b, L, E) -> (b, L, K, E), as a view of a route-major tensor."""
        low_rank = F.linear(u.flatten(0, 1), self.step_down_weight.flatten(0, 1))
        by_route = low_rank.unflatten(1, (ROUTES, -1)).transpose(0, 1)
        delta = torch.bmm(by_route, self.step_up_weight.transpose(1, 2))
        return delta.unflatten(1, u.shape[:2]).permute(1, 2, 0, 3)

    def _normalise(self, y: Tensor, dtype: torch.dtype) -> Tensor:
        if y.dtype == dtype:
            return self.out_norm(y)
        # A float16 scan returns float32, which fits float16 only once it is normalised.
        norm = self.out_norm
        weight, bias = norm.weight.float(), norm.bias.float()
        return F.layer_norm(y, norm.normalized_shape, weight, bias, norm.eps).to(dtype)

    def extra_repr(self) -> str:
        return f"curve={self.curve}, fhsc={self.fhsc}, rope={self.rope}, d_state={self.d_state}"
