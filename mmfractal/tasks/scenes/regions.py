"""The regions of a mask or a class map, as GeoJSON."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

_LONGITUDE_LATITUDE = "EPSG:4326"
_GEOCENTRIC = "EPSG:4978"  # metres from the Earth's centre, which no projection distorts
_BATCH = 2000  # setting up a transformation costs more than running it
_DECIMALS = 9  # of a degree: a tenth of a millimetre

Rings = list[np.ndarray]  # closed (n, 2) outlines: the outer one, then the holes


def write_labelled_regions(
    labels: Any, wanted: Mapping[int, Mapping[str, Any]], georeference: dict[str, Any], path: Path
) -> int:
    """One feature for each 4-connected region of a ``wanted`` label. Returns their number.

    Args:
        labels: a uint8 (H, W) array, or the rasterio band of a file with that ``georeference``.
        wanted: the properties of each label's features.
    """
    from rasterio.features import shapes

    regions = (
        (wanted[label], [np.array(ring) for ring in polygon["coordinates"]])
        for polygon, label in shapes(labels, mask=None if 0 in wanted else labels)
        if label in wanted
    )
    count = 0
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        while batch := list(islice(regions, _BATCH)):
            features = _features([polygon for _, polygon in batch], georeference)
            for (properties, _), feature in zip(batch, features, strict=True):
                feature["properties"] = {**properties, **feature["properties"]}
                file.write(f"{',' if count else ''}\n{json.dumps(feature)}")
                count += 1
        file.write("\n]}\n")
    return count


def _features(polygons: list[Rings], georeference: dict[str, Any]) -> Iterator[dict[str, Any]]:
    crs, grid = georeference.get("crs"), georeference.get("transform")
    cell = abs(grid.determinant) if grid else 1
    properties: list[dict[str, float]] = [{"pixels": round(_area(p) / cell)} for p in polygons]
    regions: Iterable[list[Rings]] = ([polygon] for polygon in polygons)
    if grid and crs and (crs.is_projected or crs.is_geographic):
        for entry, area in zip(properties, _ground_areas(polygons, crs, grid), strict=True):
            entry["area_m2"] = float(f"{entry['pixels'] * area:.7g}")
        regions = _on_the_globe(polygons, crs, math.sqrt(cell))
    for parts, entry in zip(regions, properties, strict=True):
        wound = [_wound(part) for part in parts]
        kind, coordinates = ("Polygon", wound[0]) if len(wound) == 1 else ("MultiPolygon", wound)
        geometry = {"type": kind, "coordinates": coordinates}
        yield {"type": "Feature", "properties": entry, "geometry": geometry}


def _wound(polygon: Rings) -> list[Any]:
    """GeoJSON wants the outline anticlockwise, and holes clockwise."""
    rings = (r if (_signed_area(r) > 0) == (i == 0) else r[::-1] for i, r in enumerate(polygon))
    return [ring.tolist() for ring in rings]


def _on_the_globe(polygons: list[Rings], crs: Any, pixel: float) -> Iterator[list[Rings]]:
    """The parts of each polygon, at longitudes from -180 to 180."""
    moved = iter(_in_degrees([ring for polygon in polygons for ring in polygon], crs))
    # An edge of a larger polygon might go round the globe, which its ends do not show.
    largest = 10 if crs.is_geographic else 1e6
    for polygon in polygons:
        rings = [next(moved) for _ in polygon]
        west, east = rings[0][:, 0].min(), rings[0][:, 0].max()
        is_whole = west >= -180 and east <= 180 and east - west < 180
        is_small = np.ptp(polygon[0], axis=0).max() < largest
        yield [rings] if is_whole and is_small else _cut_at_antimeridian(polygon, crs, pixel)


def _cut_at_antimeridian(polygon: Rings, crs: Any, pixel: float) -> list[Rings]:
    """GDAL's own cut, also under RFC 7946, fails on geographic, Web Mercator and polar grids."""
    import shapely

    dense = [np.array(shapely.LinearRing(ring).segmentize(pixel).coords) for ring in polygon]
    area, *holes = map(_enclosed_by, _in_degrees(dense, crs))
    if holes:
        area = area.difference(shapely.union_all(holes), grid_size=10**-_DECIMALS)
    return [
        [np.array(ring.coords).round(_DECIMALS) for ring in (part.exterior, *part.interiors)]
        for part in shapely.get_parts(area.simplify(0))
        if part.area
    ]


def _enclosed_by(ring: np.ndarray) -> Any:
    """The shapely area inside a ring of short steps, in degrees, which may go round a pole."""
    import shapely
    from shapely.affinity import translate

    # From the point nearest a pole, the way to that pole crosses no edge.
    start = np.abs(ring[:-1, 1]).argmax()
    points = np.concatenate([ring[start:-1], ring[: start + 1]])
    points[:, 0] = np.unwrap(points[:, 0], period=360)
    (first, latitude), (last, _) = points[[0, -1]]
    if abs(last - first) > 180:
        pole = math.copysign(90, latitude)
        points = np.concatenate([points, [(last, pole), (first, pole)]])
    area, world = shapely.make_valid(shapely.Polygon(points)), shapely.box(-180, -90, 180, 90)
    west, _, east, _ = area.bounds
    turns = range(math.floor((west + 180) / 360), math.ceil((east + 180) / 360))
    pieces = shapely.get_parts([translate(area, -360 * turn) & world for turn in turns])
    return shapely.union_all(pieces[shapely.area(pieces) > 0], grid_size=10**-_DECIMALS)


def _in_degrees(rings: Rings, crs: Any) -> Rings:
    points = _transform(np.concatenate(rings), crs, _LONGITUDE_LATITUDE)[:, :2].round(_DECIMALS)
    return np.split(points, np.cumsum([len(ring) for ring in rings])[:-1])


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
