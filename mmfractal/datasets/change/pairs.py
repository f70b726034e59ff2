"""Two dates of one place, checked against each other and against a model."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.logging import print_log

from mmfractal.errors import UserError, listing
from mmfractal.io.grids import Grid
from mmfractal.io.rasters import WHOLE, Raster, are_other_bands
from mmfractal.io.resampling import on_grid, resampling_notes
from mmfractal.io.scenes import Reading, Source, Units, in_units, open_scene, units_of
from mmfractal.io.scenes import no_data as no_data
from mmfractal.io.scenes import sample_pixels as sample_pixels

# How many times larger or smaller than the normalisation expects the values may be.
_SCALE_WARNED, _SCALE_REFUSED = 3, 20


@dataclass(frozen=True)
class Pair:
    """Two dates on one grid and in the same units, as ``open_pair`` gives them."""

    before: Raster
    after: Raster
    #: Both as their files have them, and the units that they were brought to.
    stored: tuple[Raster, ...] = ()
    units: Units = field(default_factory=dict)
    #: What was done to them, for the log.
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        before, after = self.before, self.after
        if (before.height, before.width) != (after.height, after.width):
            raise UserError(
                f"{before.name} is {before.width}x{before.height} pixels, but {after.name} is "
                f"{after.width}x{after.height}. Georeference both, or resample them onto one grid."
            )
        _check_same_bands(before, after)
        check_same_place(before, after.georeference, after.name)

    def __str__(self) -> str:
        return f"{self.before.name} and {self.after.name}"

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        """float32 (h, w, 2 * bands). Where one date has no data, both are NaN."""
        after = self.after.read(rows, columns)
        if (absent := no_data(after)).all():  # such as outside the overlap
            return np.concatenate([after, after], axis=2)
        before = self.before.read(rows, columns)
        both = np.concatenate([before, after], axis=2)
        both[absent | no_data(before)] = np.nan
        return both


@contextmanager
def open_pair(before: Source, after: Source, reading: Reading | None = None) -> Iterator[Pair]:
    """On the earlier date's grid. The later date has no data where it does not reach."""
    reading = reading or Reading()
    with (
        open_scene(before, reading, "the earlier array") as earlier,
        open_scene(after, reading, "the later array") as later,
    ):
        stored = earlier, later
        _check_same_bands(*stored)
        units = {**units_of(*stored), **reading.units}
        dates = [in_units(date, units) for date in stored]
        notes = [] if earlier.scaling == later.scaling else [_describe_units(*stored)]
        if earlier.grid and later.grid:
            _check_overlap(earlier.name, earlier.grid, later.name, later.grid)
        if (grid := reading.grid_for(earlier)) and later.grid:
            notes += resampling_notes(stored, grid)
            dates = [on_grid(date, grid) for date in dates]
        yield Pair(dates[0], dates[1], stored, units, tuple(notes))


def _check_same_bands(before: Raster, after: Raster) -> None:
    names, are_folders = (before.band_names, after.band_names), before.is_folder and after.is_folder
    if before.bands != after.bands or are_other_bands(*names, are_folders):
        first, second = (
            f"{date.bands} bands" + f" ({listing(date.band_names, 20)})" * bool(date.band_names)
            for date in (before, after)
        )
        raise UserError(
            f"{before.name} has {first}, but {after.name} has {second}. Give both dates the same "
            f"bands, or choose them by name with --bands, or a data set's option `bands`."
        )


def _check_overlap(name: str, grid: Grid, other_name: str, other: Grid) -> None:
    both = f"{name} ({grid}) and {other_name} ({other})"
    if bool(grid.crs) != bool(other.crs):
        bare = Path(other_name if grid.crs else name)
        raise UserError(
            f"Of {both}, only one has a CRS. Assign the other's in a GIS, or save it as WKT in "
            f"{bare.with_suffix('.prj')}."
        )
    if not grid.overlaps(other):
        raise UserError(f"{both} do not overlap. Check their georeferencing.")


def _describe_units(*dates: Raster) -> str:
    def declared(date: Raster) -> str:
        pairs = (f"scale {scale:g} and offset {offset:g}" for scale, offset in date.scaling)
        return f"{date.name} declares {listing(dict.fromkeys(pairs), 2) or 'no scale or offset'}"

    outcome = "Both are read in the same units"
    if not all(date.scaling for date in dates):
        outcome = "The one that declares none is read as it is stored"
    return f"{', and '.join(map(declared, dates))}. {outcome}."


def check_same_place(raster: Raster, other: dict[str, Any], other_name: str) -> None:
    own, grid = raster.georeference, Grid.of(other, raster.height, raster.width)
    if raster.grid and grid:
        same = raster.grid.matches(grid)
    else:
        same = _control_points(own) == _control_points(other) and all(
            own.get(key) == other.get(key) for key in ("crs", "transform", "rpcs")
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


def band_statistics(samples: Iterable[np.ndarray]) -> dict[str, list[float]]:
    """The ``mean`` and ``std`` of each band over (n, bands) samples, to four digits."""
    pixels = np.ma.masked_invalid(np.concatenate(list(samples)).astype(np.float64))
    spread = pixels.std(0).filled(0)
    columns = {"mean": pixels.mean(0).filled(0), "std": np.where(spread > 0, spread, 1)}
    return {name: [float(f"{value:.4g}") for value in row] for name, row in columns.items()}


def check_fit(
    samples: list[np.ndarray], name: str, split: str, taken: int, normaliser: Any, causes: list[str]
) -> None:
    """Of (n, bands) samples of the images ``name``, and a backbone that has ``taken`` bands."""
    bands, measured = samples[0].shape[1], band_statistics(samples)
    fix = (
        f"For the {split} split, set model.backbone.in_channels={bands}, and give "
        f"model.data_preprocessor mean={measured['mean']}, std={measured['std']}."
    )
    if not bands == taken == len(normaliser.band_mean) == len(normaliser.band_std):
        raise UserError(
            f"{name} have {bands} bands, but the backbone takes {taken}, the mean has "
            f"{len(normaliser.band_mean)} and the std {len(normaliser.band_std)}. {fix}"
        )
    check_scale(np.concatenate(samples).ravel(), name, normaliser, causes[0] if causes else fix)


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
