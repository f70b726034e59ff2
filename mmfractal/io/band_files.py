"""A scene that is a folder with one file for each band, as Sentinel-2 and Landsat ship."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path

import numpy as np

from mmfractal.errors import UserError, listing

from .folders import IMAGE_SUFFIXES, is_stray
from .rasters import (
    GDAL_DRIVERS,
    RASTER_SUFFIXES,
    WHOLE,
    Band,
    Raster,
    band_indexes,
    has_bands,
    open_raster,
)
from .resampling import on_grid

_WORDS = re.compile(r"[^_\-. ]+")
_BAND = re.compile(r"b(?:and)?\d{1,3}a?", re.IGNORECASE)
_ENVI_SUFFIXES = ("", ".dat", ".raw", ".bin", ".envi")
_SENTINEL_SIZES = ("R10m", "R20m", "R60m")


def is_raster_file(path: Path) -> bool:
    known = path.name.lower().endswith((*IMAGE_SUFFIXES, *RASTER_SUFFIXES))
    if not known and path.suffix.lower() in _ENVI_SUFFIXES and path.is_file():
        known = any(path.with_name(f"{name}.hdr").is_file() for name in (path.name, path.stem))
    return known and not is_stray(path.name)


def band_files(folder: Path) -> dict[str, Path]:
    """Each file by its band's name, in natural order: B2, B8, B8A, B10.

    The name is a word such as B04, or else the words in which the file's name differs from the
    others'. A band that Sentinel-2 repeats at several resolutions is taken at the finest.
    """
    named: dict[str, Path] = {}
    for place in _places(folder):
        files = sorted(filter(is_raster_file, place.iterdir()))
        words = [_WORDS.findall(file.stem) for file in files]
        own = _without_common_start([w[::-1] for w in _without_common_start(words)])
        names = [
            next(filter(_BAND.fullmatch, reversed(all_words)), "_".join(rest[::-1]))
            for all_words, rest in zip(words, own, strict=True)
        ]
        # Such as two dates in one folder, which no name of a band could tell apart.
        counts = Counter(names)
        names = [f.name if counts[n] > 1 else n for n, f in zip(names, files, strict=True)]
        named = dict(zip(names, files, strict=True)) | named
    return dict(sorted(named.items(), key=lambda item: _natural(item[0])))


def _places(folder: Path) -> list[Path]:
    """The folders that hold its bands: itself, unless it is a Sentinel-2 product."""
    place = next(iter(sorted(folder.glob("GRANULE/*/IMG_DATA"))), folder)
    return [place / size for size in _SENTINEL_SIZES if (place / size).is_dir()] or [place]


def _without_common_start(names: list[list[str]]) -> list[list[str]]:
    columns = zip(*(words[:-1] for words in names), strict=False)
    shared = len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
    return [words[shared:] for words in names]


def _natural(name: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.lower()))]


def _usual_bands(files: dict[str, Path]) -> list[str]:
    """Without the quality masks and previews that come with numbered bands."""
    numbered = list(filter(_BAND.fullmatch, files))
    return numbered if len(numbered) > 1 else list(files)


def has_numbered_bands(folder: Path) -> bool:
    return _are_numbered(band_files(folder))


def _are_numbered(files: dict[str, Path]) -> bool:
    """Photos too may be called b1.jpg and b2.jpg."""
    rasters = (name for name, file in files.items() if file.suffix.lower() in GDAL_DRIVERS)
    return len(list(filter(_BAND.fullmatch, rasters))) > 1


def is_band_folder(folder: Path) -> bool:
    """Whether its files look like the bands of one scene, and not like several scenes."""
    files = band_files(folder)
    if len(names := _usual_bands(files)) < 2:
        return False
    try:
        with open_raster(files[names[0]]) as first, open_raster(files[names[-1]]) as last:
            if first.bands > 1 or last.bands > 1:
                return False
            if first.grid and last.grid:
                return _cover_one_place(first, last)
            return _are_numbered(files)
    except UserError:  # named once the file is read
        return _are_numbered(files)


def _cover_one_place(first: Raster, second: Raster) -> bool:
    if not (first.grid and second.grid):
        is_placed = first.grid or second.grid
        return not is_placed and (first.height, first.width) == (second.height, second.width)
    if bool(first.grid.crs) != bool(second.grid.crs):
        return False
    size = np.repeat([first.height, first.width], 2)
    extent = np.array(first.grid.extent_of(second.grid))
    coarse_pixel = max(first.width / second.width, 1)
    return bool((abs(extent - size * [0, 1, 0, 1]) <= 0.05 * size + coarse_pixel).all())


@contextmanager
def open_band_folder(
    folder: Path,
    bands: Sequence[Band] = (),
    no_data: float | None = None,
    band_names: Sequence[str] = (),
) -> Iterator[Raster]:
    """Those ``bands`` on the grid of the finest. Numbers count the bands that it has by default."""
    files = band_files(folder)
    if not files:
        raise UserError(f"{folder} holds no images.")
    repeats = [
        n for n in files if n == files[n].name and any(map(_BAND.fullmatch, _WORDS.findall(n)))
    ]
    if repeats and not bands and any(map(_BAND.fullmatch, files)):
        raise UserError(f"In {folder}, {listing(repeats)} repeat a band. Keep one file for each.")
    bands = band_names if has_bands(list(files), band_names) else bands
    usual = _usual_bands(files)
    known = usual + [name for name in files if name not in usual]
    names = [known[index] for index in band_indexes(bands, known, str(folder))] if bands else usual
    with ExitStack() as stack:
        parts = [stack.enter_context(open_raster(files[name], no_data=no_data)) for name in names]
        yield _Stack(parts, names, str(folder))


class _Stack(Raster):
    is_folder = True

    def __init__(self, parts: list[Raster], names: list[str], name: str) -> None:
        finest = max(parts, key=lambda part: part.height * part.width)
        for part in parts:
            if part.bands != 1:
                raise UserError(
                    f"{part.name} has {part.bands} bands, but the files of the scene {name} need "
                    f"one each. Choose among {listing(names, 20)} with the option `bands`."
                )
            if not _cover_one_place(finest, part):
                raise UserError(
                    f"{part.name} ({_place_of(part)}) and {finest.name} ({_place_of(finest)}) do "
                    f"not cover one place, so they cannot be bands of one scene."
                )
        self._parts = [on_grid(part, finest.grid) if finest.grid else part for part in parts]
        self.name, self.band_names, self.bands = name, tuple(names), len(parts)
        self.height, self.width, self.georeference = (
            finest.height,
            finest.width,
            finest.georeference,
        )
        self.dtype = np.result_type(*(part.dtype for part in parts))
        self.is_product = any(part.is_product for part in parts)
        self.hides_offset = not self.is_product and any(part.hides_offset for part in parts)
        if any(part.scaling for part in parts):
            self.scaling = tuple((part.scaling or [(1.0, 0.0)])[0] for part in parts)

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        return np.dstack([part.read(rows, columns) for part in self._parts])

    def thinned(self, rows: slice, columns: slice, shape: tuple[int, int]) -> np.ndarray:
        return np.dstack([part.thinned(rows, columns, shape) for part in self._parts])


def _place_of(raster: Raster) -> str:
    return str(raster.grid or f"{raster.width}x{raster.height} pixels, not georeferenced")
