"""The token mixer: VMamba v2's, on a fractal curve, with FHSC and FA-RoPE."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.ops import MixerOperands
from mmfractal.ops.routes import ROUTES

from . import fused_layers
from .fused_layers import conv_silu, project, scan_and_normalise
from .layers import ChannelsLastConv2d, linear
from .scan import MixerScan, check_options, initial_step_bias, uniform


def _option_of_scan(name: str) -> Any:
    """An attribute that the scan holds, so that it has one value."""

    def assign(mixer: Any, value: str | None) -> None:
        if name == "rule" and value is not None and mixer.gamma is None:
            raise UserError("A mixer that was built with fhsc=None has no gate for skip edges.")
        setattr(mixer.scan, name, value)

    return property(lambda mixer: getattr(mixer.scan, name, None), assign)


class FractalMixer(nn.Module):
    """(b, H, W, dim) -> (b, H, W, dim). The options are those of ``FractalMamba``.

    The scan's weights are bare parameters, so that a toolbox's rule for initialising every
    linear layer cannot overwrite them.
    """

    curve, fhsc, rope = map(_option_of_scan, ("curve", "rule", "rope"))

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
        self.d_state = d_state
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
        u = conv_silu(self.conv, project(self.in_proj, x))
        u, grid = u.flatten(1, 2), (u.shape[1], u.shape[2])

        # Each token chooses its own step size, B and C, for each route.
        selection = torch.cat([self.step_down_weight, self.factor_weight], dim=1).flatten(0, 1)
        projected = fused_layers.linear(u, selection).unflatten(2, (ROUTES, -1))

        y = scan_and_normalise(self.scan, self.out_norm, self.scan_operands(u, projected), grid)
        return project(self.out_proj, y).unflatten(1, grid)

    def scan_operands(self, u: Tensor, projected: Tensor) -> MixerOperands:
        """The tokens (b, L, E) and their choices (b, L, K, R + 2N), with the scan's weights."""
        A = -self.A_log.to(torch.promote_types(u.dtype, torch.float32)).exp()
        gamma = self.D.new_zeros(()) if self.gamma is None else self.gamma
        return MixerOperands(u, projected, self.step_up_weight, A, self.D, self.step_bias, gamma)

    def extra_repr(self) -> str:
        return f"curve={self.curve}, fhsc={self.fhsc}, rope={self.rope}, d_state={self.d_state}"
