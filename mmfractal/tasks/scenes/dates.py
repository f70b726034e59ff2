"""One or two dates of a place, checked against each other."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError, listing
from mmfractal.io.filler import Filler, WithoutFiller, evident_fillers
from mmfractal.io.grids import Grid
from mmfractal.io.rasters import WHOLE, Raster, are_other_bands
from mmfractal.io.resampling import on_grid, resampling_notes
from mmfractal.io.scenes import Reading, Source, Units, in_units, no_data, open_scene, units_of

_ARRAY_NAMES = ("the earlier array", "the later array")


@dataclass(frozen=True)
class Dates:
    """Rasters on one grid and in the same units, as ``open_dates`` gives them."""

    rasters: tuple[Raster, ...]
    #: As their files have them, and the units that they were brought to.
    stored: tuple[Raster, ...]
    units: Units
    #: What was done to them, for the log.
    notes: tuple[str, ...]

    @property
    def first(self) -> Raster:
        return self.rasters[0]

    @property
    def last(self) -> Raster:
        return self.rasters[-1]

    def __str__(self) -> str:
        return " and ".join(raster.name for raster in self.rasters)

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        """float32 (h, w, dates * bands). Where one date has no data, both are NaN."""
        after = self.last.read(rows, columns)
        if len(self.rasters) == 1:
            return after
        if (absent := no_data(after)).all():  # such as outside the overlap
            return np.concatenate([after, after], axis=2)
        before = self.first.read(rows, columns)
        both = np.concatenate([before, after], axis=2)
        both[absent | no_data(before)] = np.nan
        return both


@contextmanager
def open_dates(
    sources: Sequence[Source],
    reading: Reading | None = None,
    names: Sequence[str] = _ARRAY_NAMES,
    fillers: list[list[Filler]] | None = None,
) -> Iterator[Dates]:
    """On the first one's grid. A later date has no data where it does not reach.

    Args:
        names: for messages about arrays.
        fillers: a list in which each date's are kept for the next call, since finding them
            decodes most of a file.
    """
    reading = reading or Reading()
    with ExitStack() as stack:
        opened = map(open_scene, sources, repeat(reading), names)
        stored = tuple(map(stack.enter_context, opened))
        fillers = [] if fillers is None else fillers
        if not fillers:
            fillers += [evident_fillers(date, reading.no_data is not None) for date in stored]
        found = list(zip(stored, fillers, strict=True))
        notes = [filler.describe(date) for date, own in found for filler in own]
        stored = tuple(WithoutFiller(date, own) if own else date for date, own in found)
        first, last = stored[0], stored[-1]
        _check_same_bands(first, last)
        units = _common_units(stored, reading, notes)
        dates = [in_units(date, units) for date in stored]
        if last is not first and first.grid and last.grid:
            _check_overlap(first.name, first.grid, last.name, last.grid)
        if (grid := reading.grid_for(first)) and last.grid:
            notes += resampling_notes(stored, grid)
            dates = [on_grid(date, grid) for date in dates]
        for later in dates[1:]:
            _check_same_size(dates[0], later)
            check_same_place(dates[0], later.georeference, later.name)
        yield Dates(tuple(dates), stored, units, tuple(notes))


def _common_units(dates: Sequence[Raster], reading: Reading, notes: list[str]) -> Units:
    first, last = dates[0], dates[-1]
    if first.hides_offset != last.hides_offset:
        raised, other = (first, last) if first.hides_offset else (last, first)
        raise UserError(
            f"By its name, {raised.name} is from a Sentinel-2 product that is stored 1,000 higher, "
            f"but nothing declares that, so it cannot be compared with {other.name}. Give the "
            f"whole .SAFE folders, or declare its offset: gdal_translate -a_scale 0.0001 "
            f"-a_offset -0.1, or -a_offset 0 if that has been taken off."
        )
    if first.scaling != last.scaling:
        notes.append(_describe_units(*dates))
    own = units_of(*dates)
    # Training images that declared nothing may themselves have been cut from such a product.
    if "scale" not in reading.units and all(date.is_product for date in dates):
        if reading.units and any(own["offset"]):
            notes.append(
                f"{last.name} keeps its offset, since the training images declared none. If theirs "
                f"was 0, give it as a VRT that declares its scale and offset."
            )
        return own
    return {**own, **reading.units}


def _check_same_size(before: Raster, after: Raster) -> None:
    if (before.height, before.width) != (after.height, after.width):
        raise UserError(
            f"{before.name} is {before.width}x{before.height} pixels, but {after.name} is "
            f"{after.width}x{after.height}. Georeference both, or resample them onto one grid."
        )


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
