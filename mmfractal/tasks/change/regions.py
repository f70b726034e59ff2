"""The changed regions of a mask, as GeoJSON."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

_LONGITUDE_LATITUDE = "EPSG:4326"
_GEOCENTRIC = "EPSG:4978"  # metres from the Earth's centre, which no projection distorts
_BATCH = 2000  # setting up a transformation costs more than running it

Rings = list[np.ndarray]  # closed (n, 2) outlines: the outer one, then the holes


def write_regions(mask: Any, changed: int, georeference: dict[str, Any], path: Path) -> int:
    """One polygon for each 4-connected region. Returns their number.

    Args:
        mask: a uint8 (H, W) array, or the rasterio band of a file with that ``georeference``.
        changed: the value of a changed pixel. An unchanged one is 0.
    """
    from rasterio.features import shapes

    polygons = (
        [np.array(ring) for ring in polygon["coordinates"]]
        for polygon, value in shapes(mask, mask=mask)
        if value == changed
    )
    count = 0
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        while batch := list(islice(polygons, _BATCH)):
            for feature in _features(batch, georeference):
                file.write(f"{',' if count else ''}\n{json.dumps(feature)}")
                count += 1
        file.write("\n]}\n")
    return count


def _features(polygons: list[Rings], georeference: dict[str, Any]) -> Iterator[dict[str, Any]]:
    crs, grid = georeference.get("crs"), georeference.get("transform")
    cell = abs(grid.determinant) if grid else 1
    properties: list[dict[str, float]] = [{"pixels": round(_area(p) / cell)} for p in polygons]
    if grid and crs and (crs.is_projected or crs.is_geographic):
        for entry, area in zip(properties, _ground_areas(polygons, crs, grid), strict=True):
            entry["area_m2"] = float(f"{entry['pixels'] * area:.7g}")
        rings = [ring for polygon in polygons for ring in polygon]
        points = _transform(np.concatenate(rings), crs, _LONGITUDE_LATITUDE)[:, :2].round(9)
        moved = iter(np.split(points, np.cumsum([len(ring) for ring in rings])[:-1]))
        polygons = [[next(moved) for _ in polygon] for polygon in polygons]
    for polygon, entry in zip(polygons, properties, strict=True):
        # GeoJSON wants the outline anticlockwise, and holes clockwise.
        wound = [r if (_signed_area(r) > 0) == (i == 0) else r[::-1] for i, r in enumerate(polygon)]
        geometry = {"type": "Polygon", "coordinates": [ring.tolist() for ring in wound]}
        yield {"type": "Feature", "properties": entry, "geometry": geometry}


def _ground_areas(polygons: list[Rings], crs: Any, grid: Any) -> Iterable[float]:
    """The square metres of one pixel in the middle of each polygon."""
    middles = np.array([(rings[0].min(0) + rings[0].max(0)) / 2 for rings in polygons])
    origin, right, below = (
        _transform(middles + step, crs, _GEOCENTRIC)
        for step in np.array([(0, 0), (grid.a, grid.d), (grid.b, grid.e)])
    )
    return np.linalg.norm(np.cross(right - origin, below - origin), axis=1)


def _transform(points: np.ndarray, source: Any, target: str) -> np.ndarray:
    """(n, 2) at height 0 -> (n, 3)."""
    from rasterio.warp import transform

    return np.column_stack(transform(source, target, *points.T, zs=np.zeros(len(points))))


def _area(polygon: Rings) -> float:
    outline, *holes = (abs(_signed_area(ring)) for ring in polygon)
    return outline - sum(holes)


def _signed_area(ring: np.ndarray) -> float:
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
