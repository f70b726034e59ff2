"""Two dates of one place, checked against each other and against a model."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.logging import print_log

from mmfractal.errors import UserError
from mmfractal.io.rasters import WHOLE, Raster, open_raster

Source = str | Path | np.ndarray

_GRID_TOLERANCE = 0.01  # pixels
_SAMPLE_SIDE = 256
# How many times larger or smaller than the normalisation expects the values may be.
_SCALE_WARNED, _SCALE_REFUSED = 3, 20


@dataclass(frozen=True)
class Pair:
    before: Raster
    after: Raster

    def __post_init__(self) -> None:
        before, after = self.before, self.after
        if (before.height, before.width) != (after.height, after.width):
            raise UserError(
                f"{before.name} is {before.width}x{before.height} pixels, but {after.name} is "
                f"{after.width}x{after.height}. Resample both dates onto one grid."
            )
        if before.bands != after.bands:
            raise UserError(
                f"{before.name} has {before.bands} bands, but {after.name} has {after.bands}. "
                f"Give both dates the same bands."
            )
        check_same_place(before, after.georeference, after.name)

    def __str__(self) -> str:
        return f"{self.before.name} and {self.after.name}"

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        """float32 (h, w, 2 * bands). Where one date has no data, both are NaN."""
        dates = [self.before.read(rows, columns), self.after.read(rows, columns)]
        both = np.concatenate(dates, axis=2)
        for date in dates:
            both[no_data(date)] = np.nan
        return both


def no_data(values: np.ndarray) -> np.ndarray:
    """(h, w, bands) -> bool (h, w): where every band is NaN."""
    absent = np.isnan(values[..., 0])
    absent[absent] = np.isnan(values[absent]).all(1)
    return absent


@contextmanager
def open_pair(before: Source, after: Source) -> Iterator[Pair]:
    with (
        open_raster(before, "the earlier array") as earlier,
        open_raster(after, "the later array") as later,
    ):
        yield Pair(earlier, later)


def check_same_place(raster: Raster, other: dict[str, Any], other_name: str) -> None:
    own = raster.georeference
    if own.keys() != other.keys() or own.get("crs") != other.get("crs"):
        same = False
    elif "transform" in own:
        corners = np.array([[0, raster.width, 0], [0, 0, raster.height], [1, 1, 1]])
        matrices = [np.reshape(tuple(place["transform"]), (3, 3)) for place in (own, other)]
        moved = np.linalg.lstsq(matrices[0], matrices[1] @ corners, rcond=0)[0]
        same = math.isclose(np.abs(moved - corners).max(), 0, abs_tol=_GRID_TOLERANCE)
    else:
        same = _control_points(own) == _control_points(other) and own.get("rpcs") == other.get(
            "rpcs"
        )
    if not same:
        raise UserError(
            f"{raster.name} ({_describe(own)}) and {other_name} ({_describe(other)}) differ in "
            f"their georeferencing. Warp one onto the other's grid, as `rio warp --like` does."
        )


def _control_points(place: dict[str, Any]) -> list[tuple[float, ...]]:
    return [(point.row, point.col, point.x, point.y) for point in place.get("gcps", ())]


def _describe(place: dict[str, Any]) -> str:
    if "transform" in place:
        return f"{place['crs'] or 'no CRS'}, transform {tuple(place['transform'])[:6]}"
    return "not rectified" if place else "not georeferenced"


def sample_pixels(raster: Raster) -> np.ndarray:
    """(n, bands): pixels with data from all over ``raster``."""
    pixels = raster.overview(_SAMPLE_SIDE)
    return pixels[~no_data(pixels)]


def band_statistics(samples: Iterable[np.ndarray]) -> dict[str, list[float]]:
    """The ``mean`` and ``std`` of each band over (n, bands) samples, to four digits."""
    pixels = np.ma.masked_invalid(np.concatenate(list(samples)).astype(np.float64))
    spread = pixels.std(0).filled(0)
    columns = {"mean": pixels.mean(0).filled(0), "std": np.where(spread > 0, spread, 1)}
    return {name: [float(f"{value:.4g}") for value in row] for name, row in columns.items()}


def check_scale(pixels: np.ndarray, name: str, normaliser: Any, fix: str) -> None:
    """Catch 16-bit values under an 8-bit normalisation, 0-1 floats under either, and the like."""
    sizes = np.abs(pixels[np.isfinite(pixels)])
    if not sizes.any():
        return
    expected = np.mean(np.abs(normaliser.band_mean) + normaliser.band_std)
    excess = max(sizes.mean(dtype=np.float64) / expected, expected / sizes.max())
    message = (
        f"The values of {name} average {sizes.mean(dtype=np.float64):.4g} and reach "
        f"{sizes.max():.5g}, but the model normalises by a mean of about "
        f"{np.mean(normaliser.band_mean):.4g} and a std of {np.mean(normaliser.band_std):.4g}. "
        f"{fix}"
    )
    # A nearly black picture is small on any scale, but its whole numbers are no 0-1 fractions.
    is_dark = sizes.max() < expected <= 255 and (sizes == np.round(sizes)).all()
    if excess > _SCALE_REFUSED and not is_dark:
        raise UserError(message)
    if excess > _SCALE_WARNED:
        print_log(message, logger="current", level=logging.WARNING)
