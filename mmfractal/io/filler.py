"""Values that stand for no data, in files that do not say so."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .depth import FILLERS
from .rasters import SAMPLE_SIDE, WHOLE, Raster, RasterView, bounded

#: Ground can reach these, but seldom in all bands of a large area.
_EXTREMES = (0, 255, 32767, 65535)
_LARGE_AREA, _LONG_EDGE = 0.02, 0.1
_FEWEST_SHADES = 16


class Filler(NamedTuple):
    value: float
    #: Of the scene's pixels.
    share: float
    #: bool (h, w), stretched over the scene: where the value is filler and not ground.
    where: np.ndarray

    def describe(self, scene: Raster) -> str:
        return (
            f"{self.share:.1%} of {scene.name} holds {self.value:g}, which is read as no data. "
            f"If it is ground, give --no-data, or a data set's no_data, any other value."
        )


def _suspects(scene: Raster) -> list[tuple[float, np.ndarray]]:
    """Each value that may be filler, and bool (h, w): where an overview has it."""
    if scene.dtype == np.uint8 and not scene.georeference:
        return []  # a photograph may well be black or white
    pixels = scene.sample.reshape(*scene.overview_shape(SAMPLE_SIDE), -1)
    low, high = np.nanmin(pixels, initial=np.inf), np.nanmax(pixels, initial=-np.inf)
    found = [(value, (pixels == value).any(2)) for value in FILLERS if value >= low]
    # Amid a band's other values, such as depths, it is one of them.
    found = [(v, at) for v, at in found if np.isin(pixels[pixels < v], FILLERS).all()]
    for value in _EXTREMES:
        is_end = value in (low, high) and (value != 255 or scene.dtype == np.uint8)
        if is_end and (at := (pixels == value).all(2)).mean() >= _LARGE_AREA:
            found.append((value, at))
    return [(value, at) for value, at in found if at.any()]


def evident_fillers(scene: Raster, is_declared: bool) -> list[Filler]:
    """Where the user has named the filler, only values that no sensor measures are added."""
    found = []
    for value, at in _suspects(scene):
        if value in FILLERS or (not is_declared and scene.bands > 1 and scene.dtype != np.uint8):
            found.append(Filler(value, at.mean(), np.ones((1, 1), bool)))
        elif not is_declared and (areas := _blank_areas(scene, value, at)).any():
            around = ndimage.binary_dilation(areas, np.ones((3, 3)), iterations=2)
            found.append(Filler(value, areas.mean(), around))
    return found


def _blank_areas(scene: Raster, value: float, at: np.ndarray) -> np.ndarray:
    """Shadows and white roofs reach such a value too, but do not run along the scene's edge."""
    if len(np.unique(scene.sample)) < _FEWEST_SHADES:  # a map, whose 0 is a class
        return np.zeros_like(at)
    areas, count = ndimage.label(at)
    outline = np.concatenate([areas[0], areas[-1], areas[:, 0], areas[:, -1]])
    is_blank = np.bincount(outline, minlength=count + 1) >= _LONG_EDGE * len(outline)
    if value == 0 and scene.bands > 1:  # a hole in a mosaic
        is_blank |= np.bincount(areas.ravel()) >= _LARGE_AREA * areas.size
    return at & is_blank[areas]


def undeclared_filler(scene: Raster) -> str | None:
    """A remark, if a large part of ``scene`` has a value that could be ground or filler."""
    for value, at in _suspects(scene):
        return (
            f"{at.mean():.1%} of {scene.name} holds {value:g}, which is read as ground. If it "
            f"marks no data, declare it: --no-data={value:g} for predict, or no_data={value:g} "
            f"for a data set."
        )
    return None


class WithoutFiller(RasterView):
    def __init__(self, source: Raster, fillers: list[Filler]) -> None:
        super().__init__(source)
        self._fillers = fillers

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        return self._blanked(self.source.read(rows, columns), rows, columns)

    def thinned(self, rows: slice, columns: slice, shape: tuple[int, int]) -> np.ndarray:
        return self._blanked(self.source.thinned(rows, columns, shape), rows, columns)

    def overview(self, side: int) -> np.ndarray:
        if side != SAMPLE_SIDE:
            return super().overview(side)
        known = self.source.sample.reshape(*self.overview_shape(side), -1)  # costly to read again
        return self._blanked(known.copy(), WHOLE, WHOLE)

    def _blanked(self, values: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
        """``values`` (h, w, bands) are evenly spaced over that window."""
        size = self.height, self.width
        spans = bounded(rows, self.height), bounded(columns, self.width)
        down, across = (
            (span.start + (np.arange(count) + 0.5) * (span.stop - span.start) / count) / length
            for span, count, length in zip(spans, values.shape[:2], size, strict=True)
        )
        for value, _, where in self._fillers:
            if value in FILLERS:
                values[values == value] = np.nan
            else:
                cells = (down * len(where)).astype(int), (across * where.shape[1]).astype(int)
                values[(values == value).all(2) & where[np.ix_(*cells)]] = np.nan
        return values
