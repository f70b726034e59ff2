"""PGNet's decoder, which grafts a high-resolution CNN onto a low-resolution global backbone."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HEADS = 8


def resize(x: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(x, tuple(size), mode="bilinear", align_corners=True)


def _cbr(in_channels: int, out_channels: int, kernel: int = 3, dilation: int = 1) -> nn.Sequential:
    """Convolution, BatchNorm, ReLU. SyncBN needs a GPU, so the runner reverts it on a CPU."""
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, 1, padding, dilation, bias=False),
        nn.SyncBatchNorm(out_channels),
        nn.ReLU(inplace=True),
    )


def _two_cbrs(in_channels: int, width: int) -> nn.Sequential:
    return nn.Sequential(_cbr(in_channels, width), _cbr(width, width))


class _Fuse(nn.Module):
    """Joins a feature map with the decoder's state, at the former's size."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.join, self.refine = _two_cbrs(in_channels + width, width), _two_cbrs(width, width)
        self.skip = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        state = resize(state, x.shape[2:])
        joined = self.join(torch.cat([x, state], dim=1)) + self.skip(state)
        return joined + self.refine(joined)


class _Grafting(nn.Module):
    """Attention with query and value from the CNN, and key from the backbone."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local_norm, self.global_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_value, self.key = nn.Linear(width, 2 * width), nn.Linear(width, width)
        self.project, self.refine = nn.Linear(width, width), _two_cbrs(width, width)
        self.affinity = nn.Sequential(_cbr(_HEADS, _HEADS), nn.Conv2d(_HEADS, 1, 3, padding=1))

    def forward(self, local: Tensor, wide: Tensor) -> tuple[Tensor, Tensor | None]:
        """Two (b, C, H, W) -> one, and in training the attention's (b, 1, HW, HW) logits."""
        tokens, others = (x.flatten(2).transpose(1, 2) for x in (local, wide))
        parts = (
            *self.query_value(self.local_norm(tokens)).chunk(2, 2),
            self.key(self.global_norm(others)),
        )
        query, value, key = (x.unflatten(2, (_HEADS, -1)).transpose(1, 2) for x in parts)
        attention = (query @ key.mT * query.shape[3] ** -0.5).softmax(3)
        attended = self.project((attention @ value).transpose(1, 2).flatten(2))
        grafted = local + attended.transpose(1, 2).reshape(local.shape)
        affinity = self.affinity(attention + attention.mT) if self.training else None
        return grafted + self.refine(grafted), affinity


class Decoded(NamedTuple):
    """Logits. All but the first are for training only."""

    saliency: Tensor  # (b, 1, H/4, W/4)
    auxiliary: tuple[Tensor, ...]  # of each branch: (b, 1, h, w)
    affinity: Tensor | None  # (b, 1, h*w, h*w)


class PGNetDecoder(nn.Module):
    """Takes the CNN's four stages and the backbone's four taps, shallowest first."""

    def __init__(self, local: Sequence[int], wide: Sequence[int], width: int) -> None:
        super().__init__()
        self.start = nn.Sequential(_cbr(wide[3], width, kernel=1), _cbr(width, width, dilation=2))
        self.squeeze_deep = nn.ModuleList([_cbr(local[3], width), _cbr(wide[1], width)])
        self.squeeze_middle = nn.ModuleList([_cbr(local[2], width), _cbr(wide[0], width)])
        self.grafting, self.middle = _Grafting(width), _cbr(width, width)
        fused = (wide[2], width, width, local[1], local[0])
        self.fusions = nn.ModuleList(_Fuse(channels, width) for channels in fused)
        self.auxiliary = nn.ModuleList(nn.Conv2d(width, 1, 3, padding=1) for _ in range(2))
        self.output = nn.Conv2d(width, 1, 3, padding=1)

    def forward(self, local: Sequence[Tensor], wide: Sequence[Tensor]) -> Decoded:
        deep = (
            self.squeeze_deep[0](resize(local[3], wide[1].shape[2:])),
            self.squeeze_deep[1](wide[1]),
        )
        grafted, affinity = self.grafting(*deep)
        middle = self.middle(
            self.squeeze_middle[0](local[2])
            + self.squeeze_middle[1](resize(wide[0], local[2].shape[2:]))
        )
        state = self.start(wide[3])
        for fuse, x in zip(
            self.fusions, (wide[2], grafted, middle, local[1], local[0]), strict=True
        ):
            state = fuse(x, state)
        heads = zip(self.auxiliary, deep, strict=True) if self.training else ()
        return Decoded(self.output(state), tuple(head(x) for head, x in heads), affinity)
