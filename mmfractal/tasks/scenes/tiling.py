"""Blending overlapping tiles of a scene, one row of tiles at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mmfractal.errors import UserError
from mmfractal.io.rasters import Raster
from mmfractal.io.scenes import no_data

#: Rows, columns, and their float32 (channels, h, w) scores, which are NaN where there is no data.
Piece = tuple[slice, slice, np.ndarray]
Read = Callable[[slice, slice], np.ndarray]
Score = Callable[[np.ndarray], Tensor]
_STRIP_VALUES = 2**25  # in one row of tiles. A scene with more is worked through in panels.
_BLOCK = 256  # of the GeoTIFFs that are written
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


def panel_width(tiling: Tiling, channels: int) -> int:
    """Tiles on the joint of two panels run twice, so a panel is several tiles wide."""
    return -(-max(_STRIP_VALUES // (channels * tiling.tile), 2 * tiling.tile) // _BLOCK) * _BLOCK


def blended(
    scene: Raster, read: Read, score: Score, channels: int, tiling: Tiling, panel: int
) -> Iterator[Piece]:
    """Each ``panel`` of that many columns, from top to bottom.

    Args:
        read: gives a window's (h, w, bands).
        score: makes (channels, h, w) of those.
    """
    height, width = scene.height, scene.width
    panels = [slice(left, min(left + panel, width)) for left in range(0, width, panel)]
    total = sum(tiling.count(height, width, columns) for columns in panels)
    with tqdm(total=total, desc="Tiles", unit="tile", delay=2, leave=False) as bar:

        def score_window(rows: slice, columns: slice) -> Tensor:
            scores = scored(read(rows, columns), score, channels)
            bar.update()
            return scores

        for columns in panels:
            top = 0
            for strip in tiling.blend(score_window, height, width, columns):
                yield slice(top, top + strip.shape[1]), columns, strip.numpy()
                top += strip.shape[1]


@torch.no_grad()
def scored(values: np.ndarray, score: Score, channels: int) -> Tensor:
    absent = torch.from_numpy(no_data(values))
    if absent.all():
        return torch.full((channels, *absent.shape), torch.nan)
    scores = score(values).float().cpu()
    if not scores.isfinite().all():
        raise UserError(
            f"The model gave no finite result for values from {np.nanmin(values):.4g} to "
            f"{np.nanmax(values):.4g}. If one of them marks no data, declare it in the file, or "
            f"with --no-data."
        )
    return scores.masked_fill(absent, torch.nan)
