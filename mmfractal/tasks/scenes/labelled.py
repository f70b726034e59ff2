"""One labelled place: its dates, its labels and its area of interest, on one grid."""

import math
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmfractal.data.mask_labels import refuse_blurred, thresholded
from mmfractal.errors import UserError
from mmfractal.io.class_maps import IGNORED, LossyMask, read_stored_mask
from mmfractal.io.filler import Filler
from mmfractal.io.images import image_size
from mmfractal.io.label_maps import (
    LARGEST_WHOLE_MASK,
    OUTSIDE,
    UNCOVERED,
    LabelMap,
    PolygonMap,
    open_label_raster,
)
from mmfractal.io.open_files import kept_open
from mmfractal.io.polygons import Polygons, is_vector_file, read_polygons
from mmfractal.io.rasters import Raster
from mmfractal.io.scenes import Reading, no_data

from .dates import Dates, open_dates
from .layouts import SceneFiles

#: The value of polygons whose attributes are not read.
COVERED = "1"


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


@dataclass(frozen=True)
class Labelling:
    """How label files are read.

    Args:
        is_binary: rasters are masks of two classes.
        attribute: the one that holds a polygon's class. Without any, each is ``COVERED``.
        background: the value of ground that the labels leave open. Without any, it is ignored.
    """

    is_binary: bool
    attribute: str | None = None
    layer: str | None = None
    background: str | None = None
    ignore_255: bool = False

    def polygons(self, path: Path) -> tuple[Polygons, list[str]]:
        """And each one's value."""
        polygons = _polygons(path, self.layer, stamps(path))
        if not self.attribute:
            return polygons, [COVERED] * len(polygons.shapes)
        fix = "Name the one that holds the class: --cfg-options scenes.attribute=NAME."
        return polygons, polygons.values_of(self.attribute, fix)


def stamps(path: Path) -> tuple[Any, ...]:
    """What changes when a file, its companions or a folder's files do."""
    beside = (f"{path.stem}.dbf", f"{path.stem}.prj", f"{path.name}-wal", f"{path.name}.aux.xml")
    files = path.rglob("*") if path.is_dir() else (path, *map(path.with_name, beside))
    states = (file.stat() for file in files if file.is_file())
    return path.absolute(), *((state.st_mtime_ns, state.st_size) for state in states)


@lru_cache(4)  # many scenes may share a file
def _polygons(path: Path, layer: str | None, _stamps: object) -> Polygons:
    return read_polygons(path, layer)


@lru_cache(2**16)
def _is_soft(path: Path, _stamps: object) -> bool:
    """Whether a mask is white on black with blurred edges. Any other blur is refused."""
    try:
        if math.prod(image_size(path)) <= LARGEST_WHOLE_MASK:
            refuse_blurred(path, read_stored_mask(path))
    except LossyMask:
        if thresholded(path) is None:
            raise
        return True
    except UserError:  # GDAL reads more formats, and names what it cannot
        pass
    return False


class MissedScene(UserError):
    """Polygons that serve several scenes lie elsewhere."""


@dataclass(frozen=True)
class OpenScene:
    dates: Dates
    labels: LabelMap
    area: LabelMap | None
    background: str | None

    def codes(self, window: Window) -> np.ndarray:
        """int32 (h, w), ``OUTSIDE`` wherever nothing is known."""
        codes = self.labels.read(*window.slices)
        if self.background is None:
            codes[codes == UNCOVERED] = OUTSIDE
        if self.area:
            codes[self.area.read(*window.slices) == UNCOVERED] = OUTSIDE
        return codes

    def value_of(self, code: int) -> str:
        return str(self.background) if code == UNCOVERED else self.labels.name(code)


def distinct(codes: np.ndarray) -> list[int]:
    """Without ``OUTSIDE``. Labels come in long runs, so only their starts are sorted."""
    flat = codes.ravel()
    return sorted({int(flat[0]), *np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist()} - {OUTSIDE})


class LabelledScene:
    """It holds no open file, so it can go to a loader's workers."""

    def __init__(self, files: SceneFiles, reading: Reading, labelling: Labelling) -> None:
        self.files, self.reading, self.labelling = files, reading, labelling
        self._placed: dict[Path, PolygonMap] = {}
        self._fillers: list[list[Filler]] = []

    def __str__(self) -> str:
        return " and ".join(map(str, self.files.images))

    def opened(self) -> AbstractContextManager[OpenScene]:
        return kept_open(self, self._open)

    def read(self, window: Window, label_of: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
        """float32 (h, w, dates * bands), and uint8 (h, w) labels that ignore no data."""
        with self.opened() as scene:
            image, codes = scene.dates.read(*window.slices), scene.codes(window)
            labels = np.full(codes.shape, IGNORED, np.uint8)
            for code in distinct(codes):
                labels[codes == code] = label_of.get(scene.value_of(code), IGNORED)
        labels[no_data(image)] = IGNORED
        return image, labels

    @contextmanager
    def _open(self) -> Iterator[OpenScene]:
        files, rules = self.files, self.labelling
        with ExitStack() as stack:
            dates = stack.enter_context(
                open_dates(files.images, self.reading, fillers=self._fillers)
            )
            area = self._place(files.aoi, Labelling(True), dates.last) if files.aoi else None
            labels: LabelMap
            if is_vector_file(files.labels):
                labels = self._place(files.labels, rules, dates.last)
            else:
                is_soft = not rules.is_binary and _is_soft(files.labels, stamps(files.labels))
                labels = stack.enter_context(
                    open_label_raster(
                        files.labels,
                        dates.last,
                        dates.stored[0],
                        rules.is_binary,
                        rules.ignore_255,
                        is_soft,
                    )
                )
            yield OpenScene(dates, labels, area, rules.background)

    def _place(self, path: Path, rules: Labelling, raster: Raster) -> PolygonMap:
        if path not in self._placed:
            self._placed[path] = PolygonMap(*rules.polygons(path), raster)
        if miss := self._placed[path].miss:
            is_shared = path == self.files.aoi or self.files.shares_labels
            raise (MissedScene if is_shared else UserError)(miss)
        return self._placed[path]
