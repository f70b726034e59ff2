"""Pieces of the Earth's surface, which can be found again on any grid."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from mmfractal.io.failures import require_geo
from mmfractal.io.grids import Grid
from mmfractal.io.polygons import boxes_around, to_pixels

from .labelled import Window
from .statistics import CELL, SceneStatistics

_SLIVER = 0.1  # pixels by which neighbours may seem to overlap
_POINTS_AROUND = 64  # since a straight edge is curved in another CRS


class Ground:
    """(WKT of a CRS, Shapely's geometry) pairs. An empty one needs no Shapely."""

    def __init__(self, pieces: Iterable[tuple[str, Any]] = ()) -> None:
        self.pieces = list(pieces)

    @classmethod
    def under(cls, windows: Iterable[tuple[Grid, Iterable[Window]]]) -> "Ground":
        return cls((grid.plane.to_wkt(), _outline(grid, w)) for grid, own in windows for w in own)

    @classmethod
    def of(cls, record: Iterable[Mapping[str, str]]) -> "Ground":
        return cls(
            (entry["crs"], part)
            for entry in record
            for part in _shapely().get_parts(_shapely().from_wkb(entry["outline"]))
        )

    def record(self) -> list[dict[str, str]]:
        """What ``of`` takes."""
        return [
            {"crs": wkt, "outline": _shapely().union_all(tree.geometries).simplify(0).wkb_hex}
            for wkt, (_, tree, _) in self._layers.items()
        ]

    def cells(self, stats: SceneStatistics, margin: int = 0) -> np.ndarray:
        """bool (rows, columns): the scene's cells that come within ``margin`` pixels of it."""
        if stats.grid is None or not (found := [s for _, s in self._on(stats.grid, margin)]):
            return np.zeros(stats.shape, bool)
        from rasterio import Affine
        from rasterio.features import rasterize

        return rasterize(found, stats.shape, transform=Affine.scale(CELL), all_touched=True) > 0

    def _on(self, grid: Grid, margin: int) -> Iterator[tuple[int, Any]]:
        """The number of each piece that comes that near, and its reach in the grid's pixels."""
        reach = grid.window(*(slice(-margin, side + margin) for side in (grid.height, grid.width)))
        for crs, tree, numbers in self._layers.values():
            shapely = _shapely()
            for box in boxes_around(reach, crs):
                found = tree.query(box)
                near = shapely.intersection(tree.geometries[found], box)
                near = shapely.segmentize(near, box.length / _POINTS_AROUND)
                near = shapely.transform(near, partial(to_pixels, crs, grid))
                for distance in (-_SLIVER, margin):
                    near = shapely.buffer(near, distance, join_style="mitre")
                near = shapely.intersection(near, shapely.box(0, 0, grid.width, grid.height))
                covers = shapely.area(near) > 0
                yield from zip(numbers[found][covers].tolist(), near[covers], strict=True)

    @cached_property
    def _layers(self) -> dict[str, tuple[Any, Any, np.ndarray]]:
        """For each CRS: itself, an index of its pieces, and their numbers."""
        numbers: dict[str, list[int]] = {}
        for number, (wkt, _) in enumerate(self.pieces):
            numbers.setdefault(wkt, []).append(number)
        return {
            wkt: (_crs(wkt), _shapely().STRtree([self.pieces[n][1] for n in own]), np.array(own))
            for wkt, own in numbers.items()
        }


def overlaps(grids: Sequence[Grid]) -> Iterator[tuple[int, int]]:
    """The numbers of each two that share some ground."""
    if len(grids) > 1:
        ground = Ground.under((grid, [Window(0, 0, grid.height, grid.width)]) for grid in grids)
        for number, grid in enumerate(grids):
            yield from ((number, other) for other, _ in ground._on(grid, 0) if other != number)


def _outline(grid: Grid, window: Window) -> Any:
    rows, columns = window.slices
    xs, ys = [columns.start, columns.stop], [rows.start, rows.stop]
    return _shapely().polygons(grid.points(xs + xs[::-1], np.repeat(ys, 2)).T)


def _crs(wkt: str) -> Any:
    from rasterio.crs import CRS

    return CRS.from_wkt(wkt)  # which, unlike other spellings, can name no file or address


def _shapely() -> Any:
    require_geo("Keeping training ground apart from scored ground", "shapely")
    import shapely

    return shapely
