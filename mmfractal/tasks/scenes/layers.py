"""From a scene's scores to its files: labels, probabilities, regions and a picture."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from PIL import Image

from mmfractal.io.failures import import_rasterio, read_errors
from mmfractal.io.pictures import PICTURE_SIDE, viewable
from mmfractal.io.rasters import ArrayRaster, Raster, gdal_dataset
from mmfractal.tasks.outputs import Outputs, Record
from mmfractal.utils.files import scratch_beside

from .options import SceneOptions
from .regions import write_labelled_regions
from .tiling import Piece

PROBABILITIES, REGIONS = "probabilities", "regions"
_GEOTIFF = {"tiled": True, "compress": "deflate", "interleave": "band", "bigtiff": "if_safer"}
_STRIP_ROWS = 256


class Layers(ABC):
    """The results for one ``scene``. A task says what its scores mean."""

    #: The record's entry for the labels, their folder, and the pictures' folder.
    key: str
    folder: str
    picture_folder: str
    #: The label of a pixel without data.
    no_data: int
    #: The labels that become regions, and the properties of those.
    regions: Mapping[int, Mapping[str, Any]]
    #: What each band of the probabilities stands for.
    score_names: Sequence[str]
    #: uint8 (labels, 3), for the labels' colour table.
    colours: np.ndarray | None = None

    def __init__(self, scene: Raster, options: SceneOptions) -> None:
        self.scene, self.options = scene, options

    @abstractmethod
    def labels(self, scores: np.ndarray) -> np.ndarray:
        """(channels, h, w) -> (h, w), with ``no_data``."""

    @abstractmethod
    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """(channels, h, w) -> float32 (len(score_names), h, w). NaN stays."""

    @abstractmethod
    def summary(self, counts: np.ndarray) -> Record:
        """Of the number of pixels with each label."""

    @abstractmethod
    def as_png(self, labels: np.ndarray) -> Image.Image:
        """The file for an ordinary picture."""

    @abstractmethod
    def draw(self, picture: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """uint8 RGB (h, w, 3) in, and out."""

    def label_array(self, pieces: Iterable[Piece]) -> np.ndarray:
        """(H, W)."""
        labels = np.empty((self.scene.height, self.scene.width), self._dtype)
        for rows, columns, scores in pieces:
            labels[rows, columns] = self.labels(scores)
        if self._least_pixels > 1:
            from rasterio.features import sieve

            return sieve(labels, self._least_pixels, mask=labels != self.no_data)
        return labels

    def probability_array(self, pieces: Iterable[Piece]) -> np.ndarray:
        """(len(score_names), H, W)."""
        shape = len(self.score_names), self.scene.height, self.scene.width
        chances = np.empty(shape, np.float32)
        for rows, columns, scores in pieces:
            chances[:, rows, columns] = self.probabilities(scores)
        return chances

    def in_memory(self, pieces: Iterable[Piece]) -> Record:
        """The record of ``write``, with arrays in place of files."""
        arrays = {}
        if self.options.probabilities:
            arrays["probabilities"] = self.probability_array(pieces := list(pieces))
        labels = self.label_array(pieces)
        return self.summary(self._count(labels)) | {self.key: labels} | arrays

    def write(self, pieces: Iterable[Piece], out: Outputs, name: str, pictures: bool) -> Record:
        """No file gets its name until all are complete."""
        wanted = {
            self.key: f"{self.folder}/{name}.{'png' if self.scene.is_picture else 'tif'}",
            "picture": pictures and f"{self.picture_folder}/{name}.jpg",
            "geojson": self.options.geojson and f"{REGIONS}/{name}.geojson",
            "probabilities": self.options.probabilities and f"{PROBABILITIES}/{name}.tif",
        }
        files = {key: out.claim(file) for key, file in wanted.items() if isinstance(file, str)}
        with ExitStack() as renames:
            scratch = {key: renames.enter_context(out.writing(file)) for key, file in files.items()}
            record = self._write_files(pieces, scratch)
        return record | files

    def _count(self, parts: Iterable[np.ndarray]) -> np.ndarray:
        counts = np.zeros(np.iinfo(self._dtype).max + 1, np.int64)
        for part in parts:
            counts += np.bincount(part.ravel(), minlength=len(counts))
        return counts

    @property
    def _dtype(self) -> type[np.unsignedinteger]:
        return np.uint8 if self.no_data < 256 else np.uint16

    def _write_files(self, pieces: Iterable[Piece], paths: Mapping[str, Path]) -> Record:
        write = self._write_png if self.scene.is_picture else self._write_geotiff
        with ExitStack() as stack:
            if "probabilities" in paths:
                pieces = stack.enter_context(self._probability_file(pieces, paths["probabilities"]))
            labels, overview, counts = stack.enter_context(write(pieces, paths[self.key]))
            record = self.summary(counts)
            if "picture" in paths:
                picture = self.draw(viewable(self.scene), overview)
                Image.fromarray(picture).save(paths["picture"], "JPEG", quality=92)
            if "geojson" in paths:
                place = self.scene.georeference
                record["regions"] = write_labelled_regions(
                    labels, self.regions, place, paths["geojson"]
                )
        return record

    @contextmanager
    def _probability_file(self, pieces: Iterable[Piece], path: Path) -> Iterator[Iterator[Piece]]:
        """Yields the pieces, which are written as they pass."""
        with self._new(path, len(self.score_names), np.float32, np.nan, predictor=3) as file:
            file.descriptions = tuple(self.score_names)

            def passing() -> Iterator[Piece]:
                for rows, columns, scores in pieces:
                    file.write(self.probabilities(scores), window=_window(rows, columns))
                    yield rows, columns, scores

            yield passing()
        with gdal_dataset(path, "GTiff") as file:
            for _ in _read_back(file, path):
                pass

    @contextmanager
    def _write_png(self, pieces: Iterable[Piece], path: Path) -> Iterator[tuple[Any, Any, Any]]:
        """Yields the labels, their overview, and their counts."""
        labels = self.label_array(pieces)
        self.as_png(labels).save(path, "PNG")
        overview = ArrayRaster(labels, str(path)).overview(PICTURE_SIDE)[..., 0].astype(int)
        yield labels, overview, self._count(labels)

    @contextmanager
    def _write_geotiff(self, pieces: Iterable[Piece], path: Path) -> Iterator[tuple[Any, Any, Any]]:
        """Yields the labels' band, their overview, and their counts."""
        with self._new(path, 1, self._dtype, self.no_data) as file:
            if self.colours is not None:
                file.write_colormap(1, dict(enumerate(map(tuple, self.colours.tolist()))))
            if self._least_pixels > 1:
                with scratch_beside(path.with_name("unsieved")) as raw_path:
                    self._write_sieved(pieces, file, raw_path)
            else:
                for rows, columns, scores in pieces:
                    labels = self.labels(scores).astype(self._dtype)
                    file.write(labels, 1, window=_window(rows, columns))
        with gdal_dataset(path, "GTiff") as file:
            counts = self._count(_read_back(file, path))
            overview = file.read(1, out_shape=self.scene.overview_shape(PICTURE_SIDE))
            yield import_rasterio("A GeoTIFF").band(file, 1), overview, counts

    def _write_sieved(self, pieces: Iterable[Piece], file: Any, raw_path: Path) -> None:
        """GDAL sieves a row at a time. rasterio lets it write only to an array, so one on disk."""
        from rasterio import band
        from rasterio.features import sieve

        with self._new(raw_path, 2, self._dtype, None) as raw:
            for rows, columns, scores in pieces:
                labels = self.labels(scores)
                both = np.array([labels, labels != self.no_data], self._dtype)
                raw.write(both, window=_window(rows, columns))
        with gdal_dataset(raw_path, "GTiff") as raw, TemporaryFile(dir=raw_path.parent) as disk:
            # A full disk fails a write, where it would kill a process that touches a mapped hole.
            disk.writelines(strip.data for strip in _read_back(raw, raw_path, [1]))
            disk.flush()
            sieved = np.memmap(disk, self._dtype, "r+", shape=raw.shape)
            sieve(band(raw, 1), self._least_pixels, out=sieved, mask=band(raw, 2))
            for rows in _strips(raw.height):
                file.write(sieved[rows], 1, window=_window(rows, slice(0, raw.width)))

    @property
    def _least_pixels(self) -> int:
        """Of a region. ``min_area`` is in square metres, or without a CRS, in pixels."""
        side = (self.scene.grid and self.scene.grid.resolution) or 1
        pixels = math.ceil(round((self.options.min_area or 0) / side**2, 6))
        return min(pixels, self.scene.height * self.scene.width - 1)

    def _new(
        self, path: Path, count: int, dtype: Any, no_data: float | None, **options: Any
    ) -> AbstractContextManager[Any]:
        place = {"height": self.scene.height, "width": self.scene.width, **self.scene.georeference}
        profile = {"count": count, "dtype": dtype, "nodata": no_data, **_GEOTIFF, **options}
        return gdal_dataset(path, "GTiff", "w", **place, **profile)


def _window(rows: slice, columns: slice) -> tuple[tuple[int, int], ...]:
    return (rows.start, rows.stop), (columns.start, columns.stop)


def _strips(height: int) -> list[slice]:
    return [slice(top, min(top + _STRIP_ROWS, height)) for top in range(0, height, _STRIP_ROWS)]


def _read_back(file: Any, path: Path, bands: Sequence[int] = ()) -> Iterator[np.ndarray]:
    """GDAL writes as it closes a file, and does not raise if the disk is full by then."""
    for index in bands or file.indexes:
        for rows in _strips(file.height):
            with read_errors(path, "file"):
                values = file.read(index, window=_window(rows, slice(0, file.width)))
            yield values
