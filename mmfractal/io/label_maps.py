"""The labels of a scene, from polygons or from a raster on any grid, read by window.

Either gives int32 codes, whose ``name`` is the value as the file spells it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError
from mmfractal.utils.limits import check_scene_size

from .binary_masks import read_mask
from .class_maps import IGNORED, packed, read_stored_mask, unpacked
from .failures import read_errors
from .polygons import PolygonRasterizer, Polygons
from .rasters import (
    GDAL_DRIVERS,
    WHOLE,
    ArrayRaster,
    Raster,
    colour_table,
    gdal_dataset,
    georeference_of,
    has_place_beside,
    is_ordinary_image,
    is_turned_picture,
)
from .resampling import on_grid

#: Beyond the labels' reach; and within it, but without a value. Lower codes are colours.
OUTSIDE, UNCOVERED = -1, -2
#: A larger mask of two classes is read by window, and so cannot be searched for soft edges.
LARGEST_WHOLE_MASK = 2**24


class LabelMap(ABC):
    #: uint8 (entries, 3), if the codes are indexes into it.
    colours: np.ndarray | None = None
    #: The number that is read as ``UNCOVERED``, if the file declares one.
    no_data: int | None = None

    @abstractmethod
    def read(self, rows: slice, columns: slice) -> np.ndarray: ...

    @abstractmethod
    def name(self, code: int) -> str: ...


class PolygonMap(LabelMap):
    def __init__(self, polygons: Polygons, values: Sequence[str], scene: Raster) -> None:
        self._names, codes = np.unique(np.array(values, str), return_inverse=True)
        self._burner = PolygonRasterizer(polygons, codes, scene)
        self.miss = self._burner.miss

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        return self._burner.burn(rows, columns, UNCOVERED)

    def name(self, code: int) -> str:
        return str(self._names[code])


class _RasterMap(LabelMap):
    def __init__(self, codes: Raster, colours: np.ndarray | None, no_data: Any) -> None:
        self._codes, self.colours = codes, colours
        self.no_data = int(no_data) if no_data is not None and 0 <= no_data < 2**16 else None

    def read(self, rows: slice, columns: slice) -> np.ndarray:
        codes = self._codes.read(rows, columns)[..., 0]
        return np.where(np.isnan(codes), OUTSIDE, codes).astype(np.int32)

    def name(self, code: int) -> str:
        return str(code) if code >= 0 else colour_name(unpacked(UNCOVERED - code))


def colour_name(colour: Any) -> str:
    """A grey counts as its level."""
    return str(colour[0]) if len(set(colour)) == 1 else "rgb({},{},{})".format(*colour)


@contextmanager
def open_label_raster(
    path: Path,
    scene: Raster,
    stored: Raster,
    is_binary: bool,
    ignore_255: bool = False,
    is_soft: bool = False,
) -> Iterator[LabelMap]:
    """On the grid of ``scene``. One that ``is_binary`` follows ``read_mask``'s rules.

    One that ``is_soft`` is cut into 0 and 255. A mask without a place lies on the scene as it is
    ``stored``, before any resampling.
    """
    with ExitStack() as stack:
        driver, file = GDAL_DRIVERS.get(path.suffix.lower()), None
        is_whole = not driver and is_ordinary_image(path)
        if not is_whole or has_place_beside(path):
            file = stack.enter_context(gdal_dataset(path, driver))
        if driver and file:
            is_small = is_binary and file.height * file.width <= LARGEST_WHOLE_MASK
            is_whole = is_small or is_turned_picture(file, path)
        codes: Raster
        if is_whole or is_soft:
            values, colours = _whole_codes(path, is_binary or is_soft, ignore_255)
            codes = ArrayRaster((values == 1) * np.uint8(255) if is_soft else values, str(path))
            codes.georeference = georeference_of(file) if file else {}
        else:
            codes = _StoredCodes(file, path, is_binary)
            colours = None if is_binary else colour_table(file)
        if not codes.georeference and (codes.height, codes.width) == (stored.height, stored.width):
            codes.georeference = stored.georeference
        yield _RasterMap(_laid_on(scene, codes), colours, file and file.nodata)


def _whole_codes(
    path: Path, is_binary: bool, ignore_255: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    if is_binary:
        labels = read_mask(path).labels(ignore_255)
        return np.where(labels == IGNORED, np.int8(OUTSIDE), labels.astype(np.int8)), None
    mask = read_stored_mask(path)
    if mask.numbers is None:
        return _colour_codes(mask.rgb), None
    return np.where(mask.numbers < 0, UNCOVERED, mask.numbers), mask.palette


def _colour_codes(rgb: Any) -> np.ndarray:
    """(h, w, 3) -> (h, w), all of which float32 holds exactly."""
    return np.where((rgb == rgb[..., :1]).all(2), rgb[..., 0], UNCOVERED - packed(rgb))


class _StoredCodes(Raster):
    """Unlike imagery, a palette's indexes stay numbers, and no data is told from no file."""

    bands, dtype = 1, np.dtype(np.int32)

    def __init__(self, file: Any, path: Path, is_binary: bool) -> None:
        has_alpha = file.count in (2, 4) and file.colorinterp[-1].name == "alpha"
        if file.count - has_alpha not in (1, 3):
            raise UserError(f"The mask {path} has {file.count} bands. Save it with one.")
        if file.compression is not None and file.compression.name == "jpeg":
            raise UserError(f"The mask {path} has JPEG compression, which blurs its values.")
        check_scene_size(path, file.width, file.height)
        self._file, self.name, self.georeference = file, str(path), georeference_of(file)
        self.height, self.width = file.shape
        self._indexes = file.indexes[: file.count - has_alpha]
        self._is_binary, self._colours = is_binary, colour_table(file) if is_binary else None

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        file, window = self._file, (rows.indices(self.height)[:2], columns.indices(self.width)[:2])
        with read_errors(self.name, "mask"):
            stored = np.moveaxis(file.read(self._indexes, window=window), 0, 2)
            absent = ~(stored >= 0).all(2)
            if file.nodata is None and not self._is_binary:
                absent |= file.read_masks(1, window=window) == 0
        # Rasterisers often declare one of two classes as no data.
        if file.nodata is not None and not (self._is_binary and file.nodata in (0, 1, 255)):
            absent |= (stored == file.nodata).all(2)
        stored[absent] = 0
        if stored.dtype.kind == "f" and (stored != stored.round()).any():
            raise UserError(f"The mask {self.name} holds fractions, not class numbers.")
        stored = stored if self._colours is None else self._colours[stored[..., 0]]
        codes = (_colour_codes(stored) if stored.shape[2] == 3 else stored[..., 0]).astype("f4")
        codes[absent] = OUTSIDE if self._is_binary else UNCOVERED
        return codes[..., None]


def _laid_on(scene: Raster, codes: Raster) -> Raster:
    if not (scene.grid and codes.grid):
        if (codes.height, codes.width) != (scene.height, scene.width):
            raise UserError(
                f"{scene.name} is {scene.width}x{scene.height} pixels, but its mask {codes.name} "
                f"is {codes.width}x{codes.height}. Georeference both, or give them one size."
            )
        return codes
    both = f"{scene.name} ({scene.grid}) and its mask {codes.name} ({codes.grid})"
    if bool(scene.grid.crs) != bool(codes.grid.crs):
        raise UserError(f"Of {both}, only one has a CRS. Assign the other's in a GIS.")
    if not scene.grid.overlaps(codes.grid):
        raise UserError(f"{both} do not overlap. Check their georeferencing.")
    return on_grid(codes, scene.grid, "nearest")
