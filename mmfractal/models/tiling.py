"""Blending overlapping tiles of a scene, one row of tiles at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from mmfractal.errors import UserError

_SMALLEST_TILE, _LARGEST_TILE = 32, 4096


@dataclass(frozen=True)
class Tiling:
    """Square tiles of ``tile`` pixels, of which neighbours share at least ``overlap``."""

    tile: int
    overlap: int

    def __post_init__(self) -> None:
        if not (
            _SMALLEST_TILE <= self.tile <= _LARGEST_TILE and 0 <= self.overlap <= self.tile / 2
        ):
            raise UserError(
                f"A tile has {_SMALLEST_TILE} to {_LARGEST_TILE} pixels, and overlaps by at most "
                f"half; got tile {self.tile} and overlap {self.overlap}."
            )

    def spans(self, length: int) -> list[slice]:
        """The tiles along one axis. The last is moved back, so that all have one size."""
        size = min(self.tile, length)
        starts = [*range(0, length - size, self.tile - self.overlap), length - size]
        return [slice(start, start + size) for start in starts]

    def count(self, height: int, width: int) -> int:
        return len(self.spans(height)) * len(self.spans(width))

    def blend(
        self, score: Callable[[slice, slice], Tensor], height: int, width: int
    ) -> Iterator[Tensor]:
        """The scene's scores from top to bottom, as strips (..., rows, width).

        ``score(rows, columns)`` gives one tile's (..., h, w). A NaN stays at its own pixel.
        """
        down, across = self._shares(height), self._shares(width)
        ends = [rows.start for rows, _ in down[1:]] + [height]
        carried = None
        for (rows, row_share), end in zip(down, ends, strict=True):
            strip = torch.empty(0)
            for columns, column_share in across:
                tile = score(rows, columns).float()
                if columns.start == 0:
                    strip = tile.new_zeros(*tile.shape[:-1], width)
                strip[..., columns] += tile * column_share.to(tile.device)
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
