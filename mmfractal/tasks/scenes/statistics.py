"""One pass over each scene, which finds where its labels lie and what its pixels are like."""

import hashlib
import json
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from typing import Any

import numpy as np
from mmengine.dist import is_main_process
from tqdm import tqdm

from mmfractal.errors import UserError, listing
from mmfractal.io.class_maps import IGNORED
from mmfractal.io.grids import Grid
from mmfractal.io.label_maps import OUTSIDE
from mmfractal.io.scenes import Reading, no_data

from .labelled import LabelledScene, Labelling, MissedScene, OpenScene, Window, distinct, stamps
from .layouts import SceneFiles

#: The side of the squares in which labels are counted. Blocks and windows consist of whole ones.
CELL = 32
_ROWS, _COLUMNS = 512, 1024  # read at once: few rows, since a TIFF may be stored in strips
_PIXELS_SAMPLED, _FEWEST_OF_A_SCENE = 2**17, 64
_SPLITS_REMEMBERED = 3


@dataclass(eq=False)
class SceneStatistics:
    scene: LabelledScene
    height: int
    width: int
    bands: int
    dtype: np.dtype
    #: None unless it places the scene on the Earth.
    grid: Grid | None
    #: The digest of its grid. Without a CRS, that of its name and size, and that of its pixels.
    keys: tuple[str, ...]
    band_names: Sequence[str]
    is_folder: bool
    notes: Sequence[str]
    #: The number that its raster of labels declares to mean no data.
    no_data: int | None
    #: For each value of the labels, uint16 (rows, columns): its pixels with data in each cell.
    counts: dict[str, np.ndarray] = field(default_factory=dict)
    colours: dict[str, list[int]] = field(default_factory=dict)
    #: (n, dates * bands) labelled pixels, drawn at random, and the (n, 2) cell of each.
    pixels: np.ndarray = field(default_factory=lambda: np.empty(0))
    cells: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def resolution(self) -> float | None:
        return self.grid.resolution if self.grid else None

    @property
    def shape(self) -> tuple[int, int]:
        """In cells."""
        return math.ceil(self.height / CELL), math.ceil(self.width / CELL)

    def window(self, rows: slice, columns: slice) -> Window:
        """Of those cells."""
        top, left = rows.start * CELL, columns.start * CELL
        bottom, right = min(rows.stop * CELL, self.height), min(columns.stop * CELL, self.width)
        return Window(int(top), int(left), int(bottom - top), int(right - left))


def digest(content: str | bytes) -> str:
    return hashlib.sha256(os.fsencode(content)).hexdigest()[:12]


def cells_of(window: Window) -> tuple[slice, slice]:
    rows, columns = (slice(s.start // CELL, math.ceil(s.stop / CELL)) for s in window.slices)
    return rows, columns


Outcome = SceneStatistics | UserError
_remembered: dict[Any, list[Outcome]] = {}


def measure_scenes(
    scenes: Sequence[SceneFiles], reading: Reading, labelling: Labelling
) -> list[Outcome]:
    """Each one's census, or its fault. A run builds its data sets several times, but reads once."""
    paths = dict.fromkeys(p for s in scenes for p in (*s.images, s.labels, s.aoi) if p)
    key = *scenes, json.dumps(asdict(reading), sort_keys=True), labelling, *map(stamps, paths)
    if key not in _remembered:
        share, outcomes = max(_PIXELS_SAMPLED // max(len(scenes), 1), _FEWEST_OF_A_SCENE), []
        for files in _progress(scenes, "Reading the scenes"):
            outcomes.append(_outcome(LabelledScene(files, reading, labelling), share))
        while len(_remembered) >= _SPLITS_REMEMBERED:
            del _remembered[next(iter(_remembered))]
        _remembered[key] = outcomes
    return _remembered[key]


def _progress(items: Sequence[Any], title: str) -> Any:
    return tqdm(items, title, delay=3, leave=False, disable=len(items) < 2 or not is_main_process())


def _outcome(scene: LabelledScene, most_pixels: int) -> Outcome:
    try:
        with scene.opened() as opened:
            return _count(scene, opened, most_pixels)
    except UserError as error:
        return type(error)(str(error))  # without the traceback, which holds open files


def _count(scene: LabelledScene, opened: OpenScene, most_pixels: int) -> SceneStatistics:
    raster = opened.dates.last
    place = str(raster.grid or f"{raster.width}x{raster.height} pixels")
    keys = [digest(place)]
    if not (raster.grid and raster.grid.crs):
        pixels = b"".join(date.sample.tobytes() for date in opened.dates.stored)
        keys = [digest(f"{scene.files.name}, {place}"), digest(place.encode() + pixels)]
    stats = SceneStatistics(
        *(scene, raster.height, raster.width, raster.bands, raster.dtype),
        grid=raster.grid if raster.grid and raster.grid.resolution else None,
        keys=tuple(keys),
        band_names=raster.band_names,
        is_folder=raster.is_folder,
        notes=opened.dates.notes,
        no_data=opened.labels.no_data,
    )
    sample = _Sample(most_pixels)
    corners = list(product(range(0, raster.height, _ROWS), range(0, raster.width, _COLUMNS)))
    for top, left in _progress(corners, f"Reading {scene.files.name}"):
        window = Window(
            top, left, min(_ROWS, raster.height - top), min(_COLUMNS, raster.width - left)
        )
        if ((codes := opened.codes(window)) == OUTSIDE).all():
            continue
        image = opened.dates.read(*window.slices)
        codes[no_data(image)] = OUTSIDE
        _add_counts(stats, opened, window, codes)
        sample.add(image, codes != OUTSIDE, window)
    if not stats.counts:
        where = f", inside the area of interest {scene.files.aoi}" if scene.files.aoi else ""
        fault = MissedScene if scene.files.shares_labels or scene.files.aoi else UserError
        raise fault(f"{scene.files.labels} labels no pixel of {scene} that has data{where}.")
    stats.pixels, stats.cells = sample.drawn()
    return stats


def _add_counts(
    stats: SceneStatistics, opened: OpenScene, window: Window, codes: np.ndarray
) -> None:
    found = {code: opened.value_of(code) for code in distinct(codes)}
    if len(values := {*stats.counts, *found.values()}) > IGNORED + 1:
        raise UserError(
            f"{stats.scene.files.labels} holds over {IGNORED} values, such as "
            f"{listing(sorted(values))}. Do they number objects, and not classes?"
        )
    padding = (0, -window.height % CELL), (0, -window.width % CELL)
    padded = np.pad(codes, padding, constant_values=OUTSIDE)
    for code, value in found.items():
        bands = (padded == code).reshape(-1, CELL, padded.shape[1]).sum(1, np.uint16)
        if value not in stats.counts:
            stats.counts[value] = np.zeros(stats.shape, np.uint16)
        stats.counts[value][cells_of(window)] += bands.reshape(len(bands), -1, CELL).sum(2, "u2")
        if opened.labels.colours is not None and 0 <= code < len(opened.labels.colours):
            stats.colours[value] = opened.labels.colours[code].tolist()


class _Sample:
    """Takes every pixel with one chance, which falls whenever there are too many."""

    def __init__(self, most: int) -> None:
        self._most, self._chance, self._random = most, 1.0, np.random.default_rng(0)
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, image: np.ndarray, where: np.ndarray, window: Window) -> None:
        places = np.flatnonzero(where)
        while sum(len(part) for part, _ in self._parts) + self._chance * len(places) > self._most:
            self._chance /= 2
            self._parts = [(pixels[::2].copy(), cells[::2]) for pixels, cells in self._merged()]
        count = self._random.binomial(len(places), self._chance)
        rows, columns = np.divmod(self._random.choice(places, count, replace=False), window.width)
        cells = np.column_stack([rows + window.top, columns + window.left]) // CELL
        self._parts.append((image[rows, columns], cells))

    def _merged(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [self.drawn()] if self._parts else []

    def drawn(self) -> tuple[np.ndarray, np.ndarray]:
        pixels, cells = map(np.concatenate, zip(*self._parts, strict=True))
        return pixels, cells
