"""Imagery of any depth and number of bands, read by window."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmfractal.errors import UserError
from mmfractal.utils.limits import MAX_DECODED_PIXELS as MAX_DECODED_PIXELS
from mmfractal.utils.limits import MAX_SCENE_SIDE
from mmfractal.utils.limits import check_decodable as check_decodable

from .failures import import_rasterio as import_rasterio
from .failures import naming
from .images import decode_upright, open_header
from .orientation import orientation_of

#: The files that rasterio reads. Naming the driver keeps one from posing as a link to others.
GDAL_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".jp2": "JP2OpenJPEG"}
WHOLE = slice(None)
_GDAL_CACHE_BYTES = 384 * 2**20  # by default it grows to 5% of the machine's memory
_ALPHA_SAMPLE_SIDE = 256


@contextmanager
def gdal_dataset(path: Path, driver: str, mode: str = "r", **profile: Any) -> Iterator[Any]:
    rasterio = import_rasterio(f"The file {path}")
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
            if mode == "r":
                with naming(path, "file"):
                    path.stat()
                    dataset = rasterio.open(path, driver=driver)
            else:
                dataset = rasterio.open(path, mode, driver=driver, **profile)
        with dataset:
            yield dataset


def decode(path: Path, kind: str) -> tuple[np.ndarray, Image.Image]:
    """(H, W, 1 to 4) grey or RGB, then perhaps alpha, at the file's depth; and its header."""
    with naming(path, kind), open_header(path) as header:
        # Pillow would narrow 16-bit colour to 8 bits.
        opaque = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        flags = cv2.IMREAD_UNCHANGED if header.has_transparency_data else opaque
        decoded = decode_upright(path.read_bytes(), header, flags)
    channels = np.atleast_3d(decoded)
    if channels.shape[2] == 4:
        return channels[..., [0, 3] if header.mode == "LA" else [2, 1, 0, 3]], header
    return channels[..., :1] if header.mode in ("1", "L") else channels[..., ::-1], header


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

    @abstractmethod
    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray: ...

    @abstractmethod
    def overview(self, side: int) -> np.ndarray:
        """Every n-th pixel, so that neither side is longer than ``side``."""

    def _step(self, side: int) -> int:
        return math.ceil(max(self.height, self.width) / side)


def _as_floats(values: np.ndarray, absent: np.ndarray | None) -> np.ndarray:
    floats = values.astype(np.float32, order="C")
    if values.dtype.kind == "f":
        floats[np.isinf(floats)] = np.nan
    if absent is not None:
        floats[absent] = np.nan
    return floats


class ArrayRaster(Raster):
    """(H, W) or (H, W, bands) values in memory. ``absent`` (H, W) marks no data."""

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


def georeference_of(dataset: Any) -> dict[str, Any]:
    points, points_crs = dataset.gcps
    if dataset.crs or not dataset.transform.is_identity:
        return {"crs": dataset.crs, "transform": dataset.transform}
    if points:
        return {"crs": points_crs, "gcps": points}
    return {"rpcs": dataset.rpcs} if dataset.rpcs else {}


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
    """An open rasterio data set."""

    def __init__(self, dataset: Any, name: str) -> None:
        if "complex" in dataset.dtypes[0]:
            raise UserError(f"{name} holds complex numbers. Convert them to amplitudes.")
        if max(dataset.shape) > MAX_SCENE_SIDE:
            raise UserError(
                f"{name} is {dataset.width}x{dataset.height} pixels, and a scene has at most "
                f"{MAX_SCENE_SIDE:,} a side. Cut it into tiles."
            )
        self._dataset, self.name = dataset, name
        self.height, self.width = dataset.shape
        self.dtype, self.georeference = np.dtype(dataset.dtypes[0]), georeference_of(dataset)
        self._colours = colour_table(dataset)
        self._has_alpha = dataset.colorinterp[-1].name == "alpha" and _is_transparency(
            np.moveaxis(dataset.read(out_shape=self._shape(_ALPHA_SAMPLE_SIDE)), 0, 2),
            dataset.nodata,
        )
        self._has_mask = [flag.name for flag in dataset.mask_flag_enums[0]] == ["per_dataset"]
        self.bands = 3 if self._colours is not None else dataset.count - self._has_alpha

    def read(self, rows: slice = WHOLE, columns: slice = WHOLE) -> np.ndarray:
        return self._read(window=(rows.indices(self.height)[:2], columns.indices(self.width)[:2]))

    def overview(self, side: int) -> np.ndarray:
        return self._read(out_shape=self._shape(side))

    def _shape(self, side: int) -> tuple[int, int]:
        step = self._step(side)
        return math.ceil(self.height / step), math.ceil(self.width / step)

    def _read(self, **where: Any) -> np.ndarray:
        with naming(self.name, "image"):
            values = np.moveaxis(self._dataset.read(**where), 0, 2)
            absent = np.zeros(values.shape[:2], bool)
            if self._has_mask:
                absent |= self._dataset.read_masks(1, **where) == 0
        if self._has_alpha:
            values, absent = values[..., :-1], absent | (values[..., -1] == 0)
        filler = self._dataset.nodata
        if filler is not None:
            filled = values == filler
            # Dark or saturated ground reaches such a value in some bands, but not in all.
            is_plausible = filler == 0 or self.dtype == np.uint8
            absent = absent | filled.all(2) if is_plausible else absent[..., None] | filled
        if self._colours is not None:
            values, absent = self._colours[values[..., 0]], absent.reshape(values.shape[:2])
        return _as_floats(values, absent)


@contextmanager
def open_raster(source: str | Path | np.ndarray, name: str = "The array") -> Iterator[Raster]:
    """Bands keep the file's order, so an ordinary picture is RGB. ``name`` is an array's."""
    if not isinstance(source, str | Path):
        yield ArrayRaster(np.asanyarray(source), name)
        return
    path = Path(source).expanduser()
    if driver := GDAL_DRIVERS.get(path.suffix.lower()):
        with gdal_dataset(path, driver) as dataset:
            if not is_turned_picture(dataset, path):
                with naming(path, "image"):
                    raster = GdalRaster(dataset, str(path))
                yield raster
                return
    yield _picture(path)
