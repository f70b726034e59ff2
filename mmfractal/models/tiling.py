"""Blending overlapping tiles of a scene, one row of tiles at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mmfractal.errors import UserError

SMALLEST_TILE, LARGEST_TILE = 32, 4096


@dataclass(frozen=True)
class Tiling:
    """Square tiles of ``tile`` pixels, of which neighbours share at least ``overlap``."""

    tile: int
    overlap: int

    def __post_init__(self) -> None:
        if not (SMALLEST_TILE <= self.tile <= LARGEST_TILE and 0 <= self.overlap <= self.tile / 2):
            raise UserError(
                f"A tile has {SMALLEST_TILE} to {LARGEST_TILE} pixels, and overlaps by at most "
                f"half; got tile {self.tile} and overlap {self.overlap}."
            )

    def spans(self, length: int) -> list[slice]:
        """The tiles along one axis. The last is moved back, so that all have one size."""
        size = min(self.tile, length)
        starts = [*range(0, length - size, self.tile - self.overlap), length - size]
        return [slice(start, start + size) for start in starts]

    def count(self, height: int, width: int, columns: slice | None = None) -> int:
        across = [span for span in self.spans(width) if _meet(span, columns or slice(0, width))]
        return len(self.spans(height)) * len(across)

    def blend(
        self,
        score: Callable[[slice, slice], Tensor],
        height: int,
        width: int,
        columns: slice | None = None,
    ) -> Iterator[Tensor]:
        """The scores of the scene, or of its ``columns``, downwards in strips (..., rows, width).

        ``score(rows, columns)`` gives one tile's (..., h, w). A NaN stays at its own pixel.
        """
        wanted, down = columns or slice(0, width), self._shares(height)
        across = [(span, share) for span, share in self._shares(width) if _meet(span, wanted)]
        left, right = across[0][0].start, across[-1][0].stop
        ends = [rows.start for rows, _ in down[1:]] + [height]
        carried = None
        for (rows, row_share), end in zip(down, ends, strict=True):
            strip = torch.empty(0)
            for span, share in across:
                tile = score(rows, span).float()
                if span.start == left:
                    strip = tile.new_zeros(*tile.shape[:-1], right - left)
                strip[..., span.start - left : span.stop - left] += tile * share.to(tile.device)
            strip = strip[..., wanted.start - left : wanted.stop - left]
            strip *= row_share.to(strip.device)[:, None]
            if carried is not None:
                strip[..., : carried.shape[-2], :] += carried
            yield strip[..., : end - rows.start, :]
            carried = strip[..., end - rows.start :, :]

    def _shares(self, length: int) -> list[tuple[slice, Tensor]]:
        """Each tile's weights, which fade out towards its edges and sum to 1 at every pixel."""
        spans = self.spans(length)
        centres = torch.arange(spans[0].stop) + 0.5
        depth = torch.minimum(centres, centres.flip(0)) / max(self.overlap, 0.5)
        fade = (depth.clamp(max=1) * math.pi / 2).sin().square()
        total = torch.zeros(length)
        for span in spans:
            total[span] += fade
        return [(span, fade / total[span]) for span in spans]


def _meet(first: slice, second: slice) -> bool:
    return first.start < second.stop and second.start < first.stop
