"""Imagery of any depth and number of bands, read by window."""

import math
import os
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from mmfractal.errors import UserError, listing
from mmfractal.utils.limits import MAX_DECODED_PIXELS as MAX_DECODED_PIXELS
from mmfractal.utils.limits import check_decodable as check_decodable
from mmfractal.utils.limits import check_scene_size

from .depth import HUGE
from .failures import import_rasterio as import_rasterio
from .failures import read_errors
from .folders import IMAGE_SUFFIXES
from .grids import Grid
from .images import decode, open_header
from .local_files import OFFLINE, open_local
from .orientation import orientation_of
from .products import is_named_as_raised, product_scaling

#: The images that rasterio reads. Naming the driver keeps one from posing as a link to others.
GDAL_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".jp2": "JP2OpenJPEG"}
#: Other rasters that are looked for in folders. A file that is named may have any suffix.
RASTER_SUFFIXES = (
    *(".vrt", ".img", ".ntf", ".nitf", ".pix", ".bil", ".bsq", ".bip", ".ecw", ".sid"),
    *(".gtif", ".gtiff", ".geotiff"),
)
#: A number from 1, or a name.
Band = int | str
WHOLE = slice(None)
_GDAL_CACHE_BYTES = 384 * 2**20  # by default it grows to 5% of the machine's memory
SAMPLE_SIDE = 256


def gdal_settings(purpose: str, **more: str) -> Any:
    """The ``rasterio.Env`` in which files are read."""
    return import_rasterio(purpose).Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES, **OFFLINE, **more)


@contextmanager
def gdal_dataset(path: Path, driver: str | None, mode: str = "r", **profile: Any) -> Iterator[Any]:
    """Without a ``driver``, any that reads local files."""
    rasterio = import_rasterio(f"The file {path}")
    with gdal_settings(f"The file {path}"):
        if mode == "r":
            with read_errors(path, "file"):
                path.stat()
                dataset = open_local(path, driver)
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
                dataset = rasterio.open(path, mode, driver=driver, **profile)
        with dataset:
            yield dataset


def _is_transparency(values: np.ndarray, filler: float | None = None) -> bool:
    """Of (H, W, bands). Writers label the last as alpha by default, also if it is near infrared."""
    # Pixels without data are blank in every band, whatever the last one is.
    band = values[(values != (filler or 0)).any(2), -1]
    if band.size == 0:
        return filler is None
    opaque = np.iinfo(band.dtype).max if band.dtype.kind in "iu" else 1
    return bool(np.isin(band, (0, 255, opaque)).mean() > 0.9)


class Raster(ABC):
    """One image. It reads as float32 (h, w, bands) in its own units, with NaN for no data."""

    name: str
    height: int
    width: int
    bands: int
    dtype: np.dtype
    #: Its place on the ground, as options of ``rasterio.open``. Empty if it has none.
    georeference: dict[str, Any]
    #: The (scale, offset) that each band declares, which ``read`` does not apply. Empty for none.
    scaling: tuple[tuple[float, float], ...] = ()
    #: Empty unless every band has one.
    band_names: tuple[str, ...] = ()
    #: An array or an ordinary picture, as opposed to what GDAL reads; a folder of bands.
    is_picture = is_folder = False
    #: Whether its ``scaling`` is from a product's metadata; whether its name tells of an offset
    #: that nothing declares.
    is_product = hides_offset = False

    @cached_property
    def grid(self) -> Grid | None:
        return Grid.of(self.georeference, self.height, self.width)

    @cached_property
    def sample(self) -> np.ndarray:
        """(n, bands): pixels from all over it. Kept, since finding them decodes most of a file."""
        return self.overview(SAMPLE_SIDE).reshape(-1, self.bands)

    @abstractmethod
    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray: ...

    def thinned(self, rows: slice, columns: slice, shape: tuple[int, int]) -> np.ndarray:
        """Evenly spaced pixels of that window, ``shape`` (h, w) of them."""
        rows, columns = bounded(rows, self.height), bounded(columns, self.width)
        down, across = (
            ((np.arange(count) + 0.5) * (span.stop - span.start) / count).astype(int)
            for span, count in zip((rows, columns), shape, strict=True)
        )
        lines = (self.read(slice(row, row + 1), columns)[0, across] for row in down + rows.start)
        return np.stack(list(lines))

    def overview(self, side: int) -> np.ndarray:
        """Every n-th pixel, so that neither side is longer than ``side``."""
        return self.thinned(WHOLE, WHOLE, self.overview_shape(side))

    def _step(self, side: int) -> int:
        return math.ceil(max(self.height, self.width) / side)

    def overview_shape(self, side: int) -> tuple[int, int]:
        step = self._step(side)
        return math.ceil(self.height / step), math.ceil(self.width / step)


class RasterView(Raster):
    """Starts out with all the properties of its ``source``."""

    def __init__(self, source: Raster) -> None:
        self.source, self.name, self.georeference = source, source.name, source.georeference
        self.height, self.width, self.bands = source.height, source.width, source.bands
        self.dtype, self.scaling, self.band_names = source.dtype, source.scaling, source.band_names
        self.is_picture, self.is_folder = source.is_picture, source.is_folder
        self.is_product, self.hides_offset = source.is_product, source.hides_offset


def bounded(span: slice, length: int) -> slice:
    return slice(*span.indices(length)[:2])


def band_indexes(bands: Sequence[Band], names: Sequence[str | None], source: str) -> list[int]:
    """From 0, given each band's name or None. Names match in any case, and B4 matches B04."""
    keys = [name and band_key(name) for name in names]
    for band in bands:
        if not (
            keys.count(band_key(band)) == 1 if isinstance(band, str) else 0 < band <= len(keys)
        ):
            named = f"named {listing(filter(None, names), 20)}" if any(names) else "without names"
            raise UserError(
                f"{source} has no band {band}: its {len(names)} bands count from 1, and are "
                f"{named}. Choose among those with --bands, or a data set's option `bands`."
            )
    chosen = [keys.index(band_key(band)) if isinstance(band, str) else band - 1 for band in bands]
    return chosen or list(range(len(names)))


def has_bands(names: Sequence[str | None], wanted: Sequence[str]) -> bool:
    """Whether some are ``wanted``, and each is among ``names`` once."""
    keys = [name and band_key(name) for name in names]
    return bool(wanted) and all(keys.count(band_key(name)) == 1 for name in wanted)


def are_other_bands(names: Sequence[str], others: Sequence[str], are_folders: bool) -> bool:
    """Files often describe their bands in words of their own, so only another order counts."""
    first, second = (list(map(band_key, each)) for each in (names, others))
    return first != second and (are_folders or set(first) == set(second))


def band_key(name: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", name.casefold())


def _filled(values: np.ndarray, fillers: Sequence[float | None]) -> np.ndarray:
    """(h, w, bands) -> bool (h, w, 1 or bands): where each band holds its filler."""
    marks = np.array([np.nan if filler is None else filler for filler in fillers])
    with np.errstate(over="ignore"):
        filled = values == (marks.astype(values.dtype) if values.dtype.kind == "f" else marks)
    # Dark or saturated ground reaches such a value in some bands, but not in all.
    is_plausible = not marks.any() or values.dtype == np.uint8
    return filled.all(2, keepdims=True) if is_plausible else filled


def _as_floats(values: np.ndarray, absent: np.ndarray | None) -> np.ndarray:
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32, order="C")
    if values.dtype.kind == "f":
        floats[np.abs(floats) > HUGE] = np.nan
    if absent is not None:
        floats[absent] = np.nan
    return floats


class ArrayRaster(Raster):
    """(H, W) or (H, W, bands) values in memory. ``absent`` (H, W) marks no data."""

    is_picture = True

    def __init__(self, values: np.ndarray, name: str, absent: np.ndarray | None = None) -> None:
        if values.ndim not in (2, 3) or values.size == 0 or values.dtype.kind not in "iuf":
            raise UserError(
                f"{name} must hold numbers of shape (H, W) or (H, W, bands), got {values.dtype} "
                f"{values.shape}."
            )
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.float32), np.nan)
        self._values, self._absent = np.atleast_3d(values), absent
        self.name, self.dtype, self.georeference = name, values.dtype, {}
        self.height, self.width, self.bands = self._values.shape

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        absent = None if self._absent is None else self._absent[rows, columns]
        return _as_floats(self._values[rows, columns], absent)

    def overview(self, side: int) -> np.ndarray:
        step = self._step(side)
        return self.read(*[slice(None, None, step)] * 2)


def _picture(path: Path) -> ArrayRaster:
    values, _ = decode(path, "image")
    if values.shape[2] in (2, 4) and _is_transparency(values):
        return ArrayRaster(values[..., :-1], str(path), absent=values[..., -1] == 0)
    return ArrayRaster(values, str(path))


def _narrowed(picture: ArrayRaster, bands: Sequence[Band], no_data: float | None) -> ArrayRaster:
    values, absent = picture._values, picture._absent
    if bands:
        values = values[..., band_indexes(bands, [None] * picture.bands, picture.name)]
    if no_data is not None:
        filled = np.broadcast_to(_filled(values, [no_data]), values.shape)
        absent = filled if absent is None else filled | absent[..., None]
    return ArrayRaster(values, picture.name, absent)


def georeference_of(dataset: Any) -> dict[str, Any]:
    points, points_crs = dataset.gcps
    if dataset.crs or not dataset.transform.is_identity:
        return {"crs": dataset.crs or _crs_beside(dataset), "transform": dataset.transform}
    if points:
        return {"crs": points_crs, "gcps": points}
    return {"rpcs": dataset.rpcs} if dataset.rpcs else {}


def _crs_beside(dataset: Any) -> Any:
    """GDAL reads a world file, but not the .prj that GIS programs save with it."""
    from rasterio.crs import CRS

    for path in map(Path(dataset.name).with_suffix, (".prj", ".PRJ")):
        if path.is_file():
            with read_errors(path, "CRS"):
                return CRS.from_wkt(path.read_text("utf-8-sig"))
    return None


def is_turned_picture(dataset: Any, path: Path) -> bool:
    """GDAL ignores a TIFF's orientation tag, which is right only where a georeference places it."""
    if dataset.count <= 4 and not georeference_of(dataset):
        with (
            suppress(OSError, ValueError, Image.DecompressionBombError),
            open_header(path) as image,
        ):
            return orientation_of(image) != 1
    return False


def colour_table(dataset: Any) -> np.ndarray | None:
    """uint8 (entries, 3), if the file's one band holds indexes into it."""
    if dataset.count > 1 or dataset.colorinterp[0].name != "palette":
        return None
    return np.array([colour[:3] for _, colour in sorted(dataset.colormap(1).items())], np.uint8)


class GdalRaster(Raster):
    """An open rasterio data set. ``no_data`` is a filler beside any that the file declares."""

    def __init__(
        self,
        dataset: Any,
        name: str,
        bands: Sequence[Band] = (),
        no_data: float | None = None,
        band_names: Sequence[str] = (),
    ) -> None:
        if not dataset.count:
            raise UserError(
                f"{name} holds several rasters, {listing(dataset.subdatasets)}, and no bands of "
                f"its own. Put those that you need into a GeoTIFF."
            )
        if any("complex" in dtype for dtype in dataset.dtypes):
            raise UserError(f"{name} holds complex numbers. Convert them to amplitudes.")
        check_scene_size(name, dataset.width, dataset.height)
        self._dataset, self.name = dataset, name
        self.height, self.width = dataset.shape
        self.georeference, self._colours = georeference_of(dataset), colour_table(dataset)
        self._has_alpha = dataset.colorinterp[-1].name == "alpha" and _is_transparency(
            self._stored(dataset.indexes, out_shape=self.overview_shape(SAMPLE_SIDE)),
            dataset.nodata if no_data is None else no_data,
        )
        self._has_mask = [flag.name for flag in dataset.mask_flag_enums[0]] == ["per_dataset"]
        names = dataset.descriptions[: dataset.count - self._has_alpha]
        bands = band_names if has_bands(names, band_names) else bands
        chosen = band_indexes(bands, names if self._colours is None else [None] * 3, name)
        self.bands = len(chosen)
        if self._colours is not None:
            self._colours, chosen = self._colours[:, chosen], [0]
        elif all(names):
            self.band_names = tuple(names[index] for index in chosen)
        self._indexes = [index + 1 for index in chosen]
        self.dtype = np.result_type(*(dataset.dtypes[index] for index in chosen))
        fillers = [dataset.nodatavals[index] for index in chosen], [no_data]
        self._fillers = [row for row in fillers if any(value is not None for value in row)]
        scaling = tuple((dataset.scales[index] or 1.0, dataset.offsets[index]) for index in chosen)
        if self._colours is None and set(scaling) != {(1, 0)}:
            self.scaling = scaling
        elif self.dtype == np.uint16:
            if dataset.count == 1 and (stated := product_scaling(Path(name))):
                self.scaling, self.is_product = (stated,) * self.bands, True
                self._fillers.append([0])
            self.hides_offset = not self.is_product and is_named_as_raised(name)

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        return self._read(rows, columns)

    def thinned(self, rows: slice, columns: slice, shape: tuple[int, int]) -> np.ndarray:
        return self._read(rows, columns, out_shape=shape)

    def _stored(self, indexes: Sequence[int], **where: Any) -> np.ndarray:
        """(h, w, bands). rasterio reads bands at once only if they have one type."""
        if len(set(self._dataset.dtypes)) > 1:
            return np.dstack([self._dataset.read(index, **where) for index in indexes])
        return np.moveaxis(self._dataset.read(list(indexes), **where), 0, 2)

    def _read(self, rows: slice, columns: slice, **where: Any) -> np.ndarray:
        where["window"] = rows.indices(self.height)[:2], columns.indices(self.width)[:2]
        with read_errors(self.name, "image"):
            values = self._stored(self._indexes, **where)
            absent = np.zeros((*values.shape[:2], 1), bool)
            if self._has_mask:
                absent |= self._dataset.read_masks(1, **where)[..., None] == 0
            if self._has_alpha:
                absent |= self._stored([self._dataset.count], **where) == 0
        for fillers in self._fillers:
            absent = absent | _filled(values, fillers)
        if self._colours is not None:
            values = self._colours[values[..., 0]]
        return _as_floats(values, absent[..., 0] if absent.shape[2] == 1 else absent)


def has_place_beside(path: Path) -> bool:
    """Whether a world file or GDAL's own notes lie beside a picture."""
    kind = path.suffix[1:].lower()
    endings = (f"{kind[:1]}{kind[-1:]}w", f"{kind}w", "wld", f"{path.suffix[1:]}.aux.xml")
    names = (f"{path.with_suffix('')}.{case}" for end in endings for case in (end, end.upper()))
    return any(map(os.path.isfile, names))


def is_ordinary_image(path: Path) -> bool:
    """By its suffix, or else by its content."""
    if path.name.lower().endswith((*IMAGE_SUFFIXES, *RASTER_SUFFIXES)):
        return path.name.lower().endswith(IMAGE_SUFFIXES)
    try:
        with Image.open(path) as image:
            return not isinstance(image, ImageFile.StubImageFile)  # such as HDF5
    except (OSError, ValueError, Image.DecompressionBombError):
        pass
    try:
        with gdal_dataset(path, None):
            return False
    except UserError as error:  # a picture's messages know videos and the like
        return bool(error.__cause__)


def _gdal_dataset_for(path: Path, stack: ExitStack) -> Any:
    """None for a picture that has no place on the ground."""
    driver = GDAL_DRIVERS.get(path.suffix.lower())
    if not driver and is_ordinary_image(path):
        if not has_place_beside(path):
            return None
        dataset = stack.enter_context(gdal_dataset(path, None))
        return dataset if georeference_of(dataset) else None
    dataset = stack.enter_context(gdal_dataset(path, driver))
    return None if driver and is_turned_picture(dataset, path) else dataset


def _is_plain_jpeg(dataset: Any) -> bool:
    """GDAL's decoder gives slightly other colours than the one that reads every other JPEG."""
    return (
        dataset.driver == "JPEG"
        and dataset.count in (1, 3)
        and dataset.height * dataset.width <= MAX_DECODED_PIXELS
        and dataset.tags().get("EXIF_Orientation", "1") == "1"
        and [flag.name for flag in dataset.mask_flag_enums[0]] == ["all_valid"]
    )


@contextmanager
def open_raster(
    source: str | Path | np.ndarray,
    name: str = "The array",
    *,
    bands: Sequence[Band] = (),
    no_data: float | None = None,
    band_names: Sequence[str] = (),
) -> Iterator[Raster]:
    """Bands keep the file's order, so an ordinary picture is RGB. ``name`` is an array's.

    A file that has all ``band_names`` gives those, in place of ``bands``.
    """
    if not isinstance(source, str | Path):
        yield _narrowed(ArrayRaster(np.asanyarray(source), name), bands, no_data)
        return
    path = Path(source).expanduser()
    with ExitStack() as stack:
        dataset = _gdal_dataset_for(path, stack)
        raster: Raster
        if dataset is None or _is_plain_jpeg(dataset):
            raster = _narrowed(_picture(path), bands, no_data)
            if dataset is not None:
                raster.georeference, raster.is_picture = georeference_of(dataset), False
        else:
            with read_errors(path, "image"):
                raster = GdalRaster(dataset, str(path), bands, no_data, band_names)
        yield raster
