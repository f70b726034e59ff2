"""The one way in which a scene is read, for training and for prediction."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError
from mmfractal.utils.limits import MAX_DENSE_PIXELS

from .band_files import is_raster_file, open_band_folder
from .folders import IMAGE_SUFFIXES, find_images, subfolders
from .grids import Grid
from .rasters import (
    GDAL_DRIVERS,
    WHOLE,
    Band,
    Raster,
    RasterView,
    gdal_dataset,
    georeference_of,
    has_place_beside,
    is_ordinary_image,
    open_raster,
)
from .tiff import is_geotiff

Source = str | Path | np.ndarray
#: ``scale`` and ``offset``, each with a value for each band. Without a scale, a file keeps its own.
Units = Mapping[str, Sequence[float]]

#: How many times larger or smaller than usual a pixel may be, and how far it is enlarged.
RESOLUTIONS_APART, _MOST_ENLARGED = 1.5, 8


@dataclass(frozen=True)
class Reading:
    """How scenes are read. docs/scenes.md has the rules.

    Args:
        bands: numbers from 1, or names, in the order that the model gets them. By default all.
        no_data: a stored value that means no data, beside any that the file declares.
        units: those that the model was trained on. A file that declares others is converted.
        resolution: the metres a pixel to resample to. By default a scene keeps its own.
        band_names: those of the training images. A scene that has them all gives those.
        usual_resolution: that of the training images. A scene far from it is resampled to it.
    """

    bands: Sequence[Band] = ()
    no_data: float | None = None
    units: Units = field(default_factory=dict)
    resolution: float | None = None
    band_names: Sequence[str] = ()
    usual_resolution: float | None = None

    def __post_init__(self) -> None:
        given = [self.bands] if isinstance(self.bands, int | str) else self.bands or ()
        if not isinstance(given, list | tuple) or not all(type(b) in (int, str) for b in given):
            raise UserError(f"bands lists numbers from 1, or names; got {self.bands!r}.")
        object.__setattr__(self, "bands", tuple(given))
        if not isinstance(self.no_data, int | float | None):
            raise UserError(f"no_data is one number, such as -9999; got {self.no_data!r}.")
        if not isinstance(self.band_names, list | tuple):
            raise UserError(f"band_names is a list; got {self.band_names!r}.")
        object.__setattr__(self, "band_names", tuple(map(str, self.band_names)))
        for metres in (self.resolution, self.usual_resolution):
            if metres is not None and not _is_positive(metres):
                raise UserError(f"resolution is in metres, above 0; got {metres!r}.")
        if not _are_units(self.units):
            raise UserError(
                f"units has a list `offset`, and may have a list `scale` without zeros; got "
                f"{self.units!r}."
            )

    def grid_for(self, scene: Raster) -> Grid | None:
        """The scene's own, unless a ``resolution`` is set or its own is far from the usual."""
        if self.resolution is None:
            grid, usual = scene.grid, self.usual_resolution
            if not (usual and grid and (own := grid.resolution)):
                return grid
            if own > _MOST_ENLARGED * usual:
                raise UserError(
                    f"{scene.name} has pixels of {own:.4g} m, and the training images of "
                    f"{usual:g} m, whose detail it lacks. To read it all the same, give a size: "
                    f"--resolution METRES, or --cfg-options scenes.resolution=METRES."
                )
            is_near = max(own / usual, usual / own) <= RESOLUTIONS_APART
            return grid if is_near else grid.at_resolution(usual)
        if not (scene.grid and scene.grid.resolution):
            if self.resolution == self.usual_resolution:  # as any scene without a CRS is taken
                return scene.grid
            raise UserError(
                f"{scene.name} has no CRS, so the size of its pixels is unknown. Leave out "
                f"--resolution."
            )
        return scene.grid.at_resolution(self.resolution)


def _is_positive(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf


def _are_units(units: Any) -> bool:
    if not isinstance(units, Mapping) or set(units) not in ({*()}, {"offset"}, {"scale", "offset"}):
        return False
    return all(
        isinstance(row, list | tuple) and all(isinstance(value, int | float) for value in row)
        for row in units.values()
    ) and all(units.get("scale", ()))


def open_scene(
    source: Source, reading: Reading | None = None, name: str = "The array"
) -> AbstractContextManager[Raster]:
    """The chosen bands of a file, a folder of bands or an array, as they are stored.

    ``in_units`` then converts their values, and ``on_grid`` moves them.
    """
    reading = reading or Reading()
    if isinstance(source, str | Path) and (folder := Path(source).expanduser()).is_dir():
        return open_band_folder(folder, reading.bands, reading.no_data, reading.band_names)
    return open_raster(
        source, name, bands=reading.bands, no_data=reading.no_data, band_names=reading.band_names
    )


def is_scene(path: Path) -> bool:
    """Whether it is more than a photo: by its place on the ground, its bands, format or size."""
    if not find_spec("rasterio") and not (has_place_beside(path) or is_geotiff(path)):
        return False
    if path.is_dir() or not is_ordinary_image(path):
        return True
    if path.suffix.lower() not in GDAL_DRIVERS and not has_place_beside(path):
        return False
    with ExitStack() as stack:
        try:
            file = stack.enter_context(gdal_dataset(path, GDAL_DRIVERS.get(path.suffix.lower())))
        except UserError as error:
            if isinstance(error.__cause__, OSError):  # a photo may have another format's suffix
                return False
            raise
        is_large = file.driver == "GTiff" and file.height * file.width > MAX_DENSE_PIXELS
        return is_large or file.count > 4 or bool(georeference_of(file))


def find_scenes(folder: Path, is_one_scene: Callable[[Path], object]) -> list[Path]:
    """``find_images``, and other rasters. A folder that ``is_one_scene`` stands for all in it."""
    if is_one_scene(folder):
        return [folder]
    others = set(_other_scenes(folder, is_one_scene))
    images = [image for image in find_images(folder) if others.isdisjoint(image.parents)]
    return sorted([*images, *others], key=str)


def _other_scenes(folder: Path, is_one_scene: Callable[[Path], object]) -> Iterator[Path]:
    for file in filter(is_raster_file, folder.iterdir()):
        if not file.name.lower().endswith(IMAGE_SUFFIXES) and file.is_file():
            yield file
    for inner in (folder / name for name in subfolders(folder)):
        yield from [inner] if is_one_scene(inner) else _other_scenes(inner, is_one_scene)


def units_of(*scenes: Raster) -> Units:
    """The units of one of them, for all: a scene's that declares none, or the least offset."""
    declared = [np.transpose(scene.scaling).tolist() for scene in scenes if scene.scaling]
    if bare := [scene for scene in scenes if not scene.scaling]:
        zeros = [0.0] * bare[0].bands
        if bare[0].dtype.kind == "f":
            return {"scale": [1.0] * len(zeros), "offset": zeros}
        # Whole numbers are counts, whose scale a file often leaves unsaid.
        return {"scale": declared[0][0], "offset": zeros} if declared else {"offset": zeros}
    scale, offset = min(declared, key=lambda units: np.abs(units[1]).sum())
    return {"scale": scale, "offset": offset}


def in_units(scene: Raster, units: Units) -> Raster:
    """``scene`` as if it were stored in ``units``. One that declares none is taken to be."""
    if not (scene.scaling and units):
        return scene
    if {len(row) for row in units.values()} != {scene.bands}:
        raise UserError(
            f"{scene.name} has {scene.bands} bands, but the training images have "
            f"{len(units['offset'])}. Choose those with the option `bands`."
        )
    scale, offset = np.transpose(scene.scaling)
    wanted = np.array(units.get("scale", scale))
    factor, shift = scale / wanted, (offset - units["offset"]) / wanted
    return _Converted(scene, factor, shift) if (factor != 1).any() or shift.any() else scene


class _Converted(RasterView):
    def __init__(self, source: Raster, factor: np.ndarray, shift: np.ndarray) -> None:
        super().__init__(source)
        self._factor, self._shift = factor.astype(np.float32), shift.astype(np.float32)
        self.scaling, self.dtype = (), np.dtype(np.float32)

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        return self.source.read(rows, columns) * self._factor + self._shift

    def thinned(self, rows: slice, columns: slice, shape: tuple[int, int]) -> np.ndarray:
        return self.source.thinned(rows, columns, shape) * self._factor + self._shift


def no_data(values: np.ndarray) -> np.ndarray:
    """(h, w, bands) -> bool (h, w): where every band is NaN."""
    absent = np.isnan(values[..., 0])
    absent[absent] = np.isnan(values[absent]).all(1)
    return absent


def sample_pixels(raster: Raster) -> np.ndarray:
    """(n, bands): pixels with data from all over ``raster``."""
    return raster.sample[~no_data(raster.sample[None])[0]]
