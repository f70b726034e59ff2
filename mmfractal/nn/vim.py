"""Vim, the paper's second host: plain blocks that scan one sequence in both directions."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.geometry import curve_order, rotary_angles
from mmfractal.geometry.cache import GridCache, Tensors
from mmfractal.ops.dispatch import is_traced
from mmfractal.ops.recomputation import run_checkpointed
from mmfractal.ops.rotation import rotate_pairs
from mmfractal.utils.limits import check_input_size

from .layers import DropPathResidual
from .scan import SequenceScan, check_options, initial_step_bias, uniform

_KERNEL = 4
_FORWARD_ROUTE, _REVERSED_ROUTE = 0, 2


def _insert_in_middle(tokens: Tensor, extra: Tensor) -> Tensor:
    """(b, L, ...) and (b, 1, ...) -> (b, L + 1, ...), with ``extra`` at step L // 2."""
    middle = tokens.shape[1] // 2
    return torch.cat([tokens[:, :middle], extra, tokens[:, middle:]], dim=1)


def _build_rotations(mode: str, curve: str, height: int, width: int, d_state: int) -> Tensors:
    """cos and sin of each direction's own steps, for B and C: (2, L + 1, d_state).

    The class token takes the angles of the patch that follows it on the curve.
    """
    by_step = rotary_angles(mode, curve, height, width, d_state)[curve_order(curve, height, width)]
    angles = by_step[:, [_FORWARD_ROUTE, _REVERSED_ROUTE]].transpose(0, 1).repeat(1, 1, 2)
    forward, backward = _insert_in_middle(angles, angles[:, [height * width // 2]])
    angles = torch.stack([forward, backward.flip(0)])
    return angles.cos().float(), angles.sin().float()


_orders = GridCache(lambda curve, height, width: (curve_order(curve, height, width),))
_rotations = GridCache(_build_rotations)


class _Direction(nn.Module):
    """Causal convolution and scan: (b, L, E) -> (b, L, E)."""

    def __init__(
        self, channels: int, rank: int, d_state: int, paired: bool, scan: SequenceScan
    ) -> None:
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, _KERNEL, groups=channels)
        self.step_down_weight = uniform(channels**-0.5, rank, channels)
        self.step_up_weight = uniform(rank**-0.5, channels, rank)
        self.step_bias = initial_step_bias(channels)
        self.factor_weight = uniform(channels**-0.5, 2 * d_state, channels)
        # A rotated pair's score is relative only if both of its states decay alike.
        self.states_per_rate = 2 if paired else 1
        rates = torch.arange(1.0, d_state + 1).view(-1, self.states_per_rate).mean(1)
        self.A_log = nn.Parameter(rates.log().repeat(channels, 1))
        self.D = nn.Parameter(torch.ones(channels))
        self.scan = scan

    def forward(self, x: Tensor, gamma: Tensor | None, rotation: Tensors) -> Tensor:
        padded = F.pad(x.transpose(1, 2), (_KERNEL - 1, 0))
        u = F.silu(self.conv(padded)).transpose(1, 2).contiguous()
        delta = F.linear(F.linear(u, self.step_down_weight), self.step_up_weight)
        factors = F.linear(u, self.factor_weight)
        B, C = (rotate_pairs(factors, *rotation) if rotation else factors)[:, :, None].chunk(2, 3)
        rates = self.A_log.to(torch.promote_types(u.dtype, torch.float32)).exp()
        A = -rates.repeat_interleave(self.states_per_rate, dim=1)
        return self.scan(
            u, delta[:, :, None], A[None], B, C, self.D[None], self.step_bias[None], gamma
        )


class VimMixer(nn.Module):
    """(b, L, dim) in curve order -> (b, L, dim): the gated mean of both directions."""

    def __init__(
        self, dim: int, depth: int, curve: str, fhsc: str | None, rope: str | None, d_state: int
    ) -> None:
        super().__init__()
        channels, rank = 2 * dim, math.ceil(dim / 16)
        self.in_proj = nn.Linear(dim, 2 * channels, bias=False)
        self.directions = nn.ModuleList(
            _Direction(channels, rank, d_state, rope is not None, SequenceScan(fhsc))
            for _ in range(2)
        )
        self.gamma = None if fhsc is None else nn.Parameter(torch.zeros(()))
        self.out_proj = nn.Linear(channels, dim, bias=False)
        with torch.no_grad():
            self.out_proj.weight /= math.sqrt(depth)

    def forward(self, x: Tensor, rotations: Tensors) -> Tensor:
        u, gate = self.in_proj(x).chunk(2, dim=2)
        ahead = self.directions[0](u, self.gamma, tuple(table[0] for table in rotations))
        back = self.directions[1](u.flip(1), self.gamma, tuple(table[1] for table in rotations))
        return self.out_proj(((ahead + back.flip(1)) * F.silu(gate) / 2).to(u.dtype))


class _Block(nn.Module):
    def __init__(self, dim: int, mixer: VimMixer, drop_path_rate: float) -> None:
        super().__init__()
        self.norm, self.mixer = nn.RMSNorm(dim, eps=1e-5), mixer
        self.residual = DropPathResidual(drop_path_rate)

    def forward(self, x: Tensor, rotations: Tensors) -> Tensor:
        return self.residual(x, self.mixer(self.norm(x), rotations))


class Vim(nn.Module):
    """(b, C, H, W) of any size -> a tuple of the class token's (b, embed_dims) features.

    The patches are put in curve order once, and the class token joins them at step L // 2. The
    defaults are plain Vim-tiny.

    Args:
        img_size: the side that the learned positions are for. Other sizes resample them.
        patch_size: images are padded at the right and bottom to a multiple of it.
        curve, fhsc, rope, d_state, drop_path_rate, with_cp: as for ``FractalMamba``. With
            ``rope``, the two states of a pair share one decay rate.
    """

    def __init__(
        self,
        embed_dims: int = 192,
        depth: int = 24,
        in_channels: int = 3,
        img_size: int = 224,
        patch_size: int = 16,
        curve: str = "raster",
        fhsc: str | None = None,
        rope: str | None = None,
        d_state: int = 16,
        drop_path_rate: float = 0.0,
        with_cp: bool = False,
    ) -> None:
        super().__init__()
        check_options(curve, fhsc, rope, d_state)
        if min(embed_dims, depth, img_size, patch_size) < 1:
            raise UserError("Vim needs embed_dims, depth, img_size and patch_size of at least 1.")
        self.in_channels, self.out_channels = in_channels, (embed_dims,)
        self.curve, self.rope, self.d_state, self.with_cp = curve, rope, d_state, with_cp
        self.variant = {"curve": curve, "fhsc": fhsc, "rope": rope}
        self.patch_size, side = patch_size, math.ceil(img_size / patch_size)
        self.patch_embed = nn.Conv2d(in_channels, embed_dims, patch_size, stride=patch_size)
        self.cls_token = _small_random(1, 1, embed_dims)
        self.cls_position = _small_random(1, 1, embed_dims)
        self.positions = _small_random(1, embed_dims, side, side)
        self.blocks = nn.ModuleList(
            _Block(embed_dims, VimMixer(embed_dims, depth, curve, fhsc, rope, d_state), rate)
            for rate in (drop_path_rate * index / max(depth - 1, 1) for index in range(depth))
        )
        self.norm = nn.RMSNorm(embed_dims, eps=1e-5)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        height, width = images.shape[2:]
        if not is_traced():
            check_input_size(height, width)
        padded = F.pad(images, (0, -width % self.patch_size, 0, -height % self.patch_size))
        patches = self.patch_embed(padded)
        grid = tuple(patches.shape[2:])
        positions: Tensor = self.positions
        if positions.shape[2:] != grid:
            positions = F.interpolate(positions, grid, mode="bicubic")
        (order,) = _orders.get(images.device, self.curve, *grid)
        # Adding the positions also makes the residual stream float32 under autocast.
        x = (patches + positions).flatten(2).transpose(1, 2)[:, order]
        x = _insert_in_middle(x, (self.cls_token + self.cls_position).expand(x.shape[0], 1, -1))
        rotations: Tensors = ()
        if self.rope is not None:
            rotations = _rotations.get(x.device, self.rope, self.curve, *grid, self.d_state)
        for block in self.blocks:
            x = run_checkpointed(block, x, rotations) if self.with_cp else block(x, rotations)
        return (self.norm(x[:, len(order) // 2]),)


def _small_random(*shape: int) -> nn.Parameter:
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(shape), std=0.02))
