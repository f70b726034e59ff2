"""Any raster on any grid, window by window."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Literal

import numpy as np

from mmfractal.errors import UserError
from mmfractal.utils.limits import check_scene_size

from .grids import Grid, warp
from .rasters import WHOLE, Raster, RasterView, bounded

Resampling = Literal["nearest", "bilinear"]

_MOST_VALUES = 2**24  # of the source, for one call of GDAL
_MARGIN = 2  # pixels around a window, for the kernel and for rounding


def on_grid(raster: Raster, grid: Grid, resampling: Resampling = "bilinear") -> Raster:
    """``raster`` as if it were stored on ``grid``, with no data where it does not reach.

    Pixels that coincide keep their values exactly. Class numbers need ``nearest``. ``bilinear``
    averages all pixels under a larger one, and never mixes in no data.
    """
    if (own := raster.grid) is None:
        raise UserError(
            f"{raster.name} is {'not rectified' if raster.georeference else 'not georeferenced'}, "
            f"so it cannot be resampled onto a grid of {grid}."
        )
    if bool(own.crs) != bool(grid.crs):
        raise UserError(
            f"{raster.name} ({own}) cannot be resampled onto a grid of {grid}: one lacks its CRS."
        )
    return raster if own.matches(grid) else _Resampled(raster, own, grid, resampling)


def resampling_notes(rasters: Iterable[Raster], grid: Grid) -> list[str]:
    """One line that names those which ``on_grid`` moves, if there are any."""
    moved = [f"{r.name} ({r.grid})" for r in rasters if not (r.grid and r.grid.matches(grid))]
    return [f"Resampled {' and '.join(moved)} onto {grid}."] if moved else []


class _Resampled(RasterView):
    def __init__(self, source: Raster, own: Grid, grid: Grid, resampling: Resampling) -> None:
        super().__init__(source)
        check_scene_size(f"Resampled, {source.name}", grid.width, grid.height)
        self._own, self._grid, self._resampling = own, grid, resampling
        self._offset = own.offset_of(grid)
        self.height, self.width, self.georeference = grid.height, grid.width, grid.georeference

    @cached_property
    def _steps(self) -> tuple[float, float]:
        """The source's rows and columns under one pixel.

        GDAL would estimate them for each window, and so blur each by another amount.
        """
        row, column = self.height // 2, self.width // 2
        pixel = self._grid.window(slice(row, row + 1), slice(column, column + 1))
        top, bottom, left, right = self._own.extent_of(pixel)
        # Wider than the source, it lies on the antimeridian.
        steps = bottom - top, right - left if right - left < self._own.width else bottom - top
        down, across = (step if 1 < step < math.inf else 1.0 for step in steps)
        return down, across

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        rows, columns = bounded(rows, self.height), bounded(columns, self.width)
        target = self._grid.window(rows, columns)
        if self._offset:
            return self._shifted(
                rows.start + self._offset[0], columns.start + self._offset[1], target
            )
        if not (window := self._source_window(target, self._steps)):
            return self._blank(target)
        part = self._own.window(*window)
        if (
            part.height * part.width * self.bands > _MOST_VALUES
            and target.height * target.width > 1
        ):
            if target.height > target.width:
                return np.vstack([self.read(half, columns) for half in _halves(rows)])
            return np.hstack([self.read(rows, half) for half in _halves(columns)])
        scales = {"YSCALE": 1 / self._steps[0], "XSCALE": 1 / self._steps[1]}
        values = np.moveaxis(self.source.read(*window), 2, 0)
        return _bands_last(warp(values, part, target, self._resampling, **scales))

    def thinned(self, rows: slice, columns: slice, shape: tuple[int, int]) -> np.ndarray:
        whole = self._grid.window(bounded(rows, self.height), bounded(columns, self.width))
        target = whole.resized(*shape)
        if not (window := self._source_window(whole, (1, 1))):
            return self._blank(target)
        part = self._own.window(*window)
        part = part.resized(min(part.height, shape[0]), min(part.width, shape[1]))
        values = self.source.thinned(*window, (part.height, part.width))
        return _bands_last(warp(np.moveaxis(values, 2, 0), part, target, "nearest"))

    def _source_window(
        self, target: Grid, steps: tuple[float, float]
    ) -> tuple[slice, slice] | None:
        top, bottom, left, right = extent = self._own.extent_of(target)
        if not np.isfinite(extent).all():
            return None
        rows, columns = (
            slice(
                max(math.floor(low - step) - _MARGIN, 0), min(math.ceil(high + step) + _MARGIN, n)
            )
            for low, high, step, n in (
                (top, bottom, steps[0], self._own.height),
                (left, right, steps[1], self._own.width),
            )
        )
        return (rows, columns) if rows.start < rows.stop and columns.start < columns.stop else None

    def _shifted(self, top: int, left: int, target: Grid) -> np.ndarray:
        values = self._blank(target)
        rows = slice(max(top, 0), min(top + target.height, self._own.height))
        columns = slice(max(left, 0), min(left + target.width, self._own.width))
        if rows.start < rows.stop and columns.start < columns.stop:
            place = np.s_[
                rows.start - top : rows.stop - top, columns.start - left : columns.stop - left
            ]
            values[place] = self.source.read(rows, columns)
        return values

    def _blank(self, target: Grid) -> np.ndarray:
        return np.full((target.height, target.width, self.bands), np.nan, np.float32)


def _halves(span: slice) -> tuple[slice, slice]:
    middle = (span.start + span.stop) // 2
    return slice(span.start, middle), slice(middle, span.stop)


def _bands_last(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(values, 0, 2))
