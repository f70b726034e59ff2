"""The token mixer: VMamba v2's, on a fractal curve, with FHSC and FA-RoPE."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfractal.ops import MixerOperands
from mmfractal.ops.routes import ROUTES

from . import fusion
from .layers import ChannelsLastConv2d, call_widened, linear
from .scan import MixerScan, check_options, initial_step_bias, uniform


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
        self.scan = MixerScan(curve, fhsc, rope)
        self.out_norm = nn.LayerNorm(channels)
        self.out_proj = linear(channels, dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        u = self._convolve(fusion.project(self.in_proj, x))
        u, grid = u.flatten(1, 2), (u.shape[1], u.shape[2])
        # Each token chooses its own step size, B and C, for each route.
        projected = fusion.linear(u, self.projection_weight()).unflatten(2, (ROUTES, -1))
        scanned = self.scan_tokens(u, projected, grid)
        return fusion.project(self.out_proj, scanned).unflatten(1, grid)

    def projection_weight(self) -> Tensor:
        """(K * (R + 2N), E): for each route, the rows that give the low-rank step, B and C."""
        return torch.cat([self.step_down_weight, self.factor_weight], dim=1).flatten(0, 1)

    @fusion.fused_as(fusion.convolve)
    def _convolve(self, u: Tensor) -> Tensor:
        return F.silu(self.conv(u))

    @fusion.fused_as(fusion.scan_and_normalise)
    def scan_tokens(self, u: Tensor, projected: Tensor, grid: tuple[int, int]) -> Tensor:
        """The normalised scan (b, L, E), of arguments as in ``MixerOperands``."""
        merged = self.scan(self.scan_operands(u, projected), grid, None)
        return call_widened(self.out_norm, merged).to(u.dtype)

    def scan_operands(self, u: Tensor, projected: Tensor, *norm: Tensor) -> MixerOperands:
        """The tokens with the scan's weights, and with a fused norm's weight and bias."""
        A = -self.A_log.to(torch.promote_types(u.dtype, torch.float32)).exp()
        gamma = self.D.new_zeros(()) if self.gamma is None else self.gamma
        return MixerOperands(
            u, projected, self.step_up_weight, A, self.D, self.step_bias, gamma, *norm
        )

    def has_usual_conv(self) -> bool:
        """Whether a fused kernel may stand in for ``conv``."""
        return fusion.is_stock(self.conv, ChannelsLastConv2d)

    def extra_repr(self) -> str:
        return f"curve={self.curve}, fhsc={self.fhsc}, rope={self.rope}, d_state={self.d_state}"
