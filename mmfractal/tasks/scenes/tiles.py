"""A model's scores over a whole scene, piece by piece."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mmfractal.errors import UserError
from mmfractal.io.rasters import Raster
from mmfractal.io.scenes import no_data
from mmfractal.models.tiling import Tiling

#: Rows, columns, and their float32 (channels, h, w) scores, which are NaN where there is no data.
Piece = tuple[slice, slice, np.ndarray]
Read = Callable[[slice, slice], np.ndarray]
Score = Callable[[np.ndarray], Tensor]

_STRIP_VALUES = 2**25  # in one row of tiles. A scene with more is worked through in panels.
_BLOCK = 256  # of the GeoTIFFs that are written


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
