"""The polygons of a GeoJSON, GeoPackage or Shapefile, and the pixels that they cover."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError, listing

from .failures import read_errors, require_geo
from .folders import is_stray
from .grids import Grid, name_of
from .local_files import OFFLINE
from .rasters import Raster

#: How each binary format begins. GDAL goes by content, and some of its formats name servers.
_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}
_GEOMETRY_KEYS = ("geometry", "geometries", "coordinates")
_POLYGON, _COLLECTION = 3, 4  # Shapely's type numbers; collections are that or above


def is_vector_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix not in (".geojson", ".json", *_SIGNATURES) or is_stray(path.name):
        return False
    if suffix != ".json" or not path.is_file():
        return path.is_file()
    with read_errors(path, "file"), path.open("rb") as file:  # labelling tools write other JSON
        return b'"FeatureCollection"' in file.read(4096)


@dataclass(frozen=True, eq=False)
class Polygons:
    path: Path
    crs: Any
    shapes: np.ndarray  # (n,) of Shapely's polygons, without multi-part ones
    features: np.ndarray  # (n,): the id that a GIS shows for each
    attributes: dict[str, np.ndarray]  # each (n,)

    def values_of(self, attribute: str, fix: str) -> list[str]:
        """Each polygon's, as text. The attribute's name matches in any case."""
        alike = [name for name in self.attributes if name.casefold() == attribute.casefold()]
        if attribute not in self.attributes and len(alike) != 1:
            present = listing(self.attributes, 20) or "none"
            if not len(self.shapes):  # an empty GeoJSON lists no attributes
                return []
            raise UserError(f"{self.path} has no attribute {attribute!r}. It has {present}. {fix}")
        column = self.attributes[attribute if attribute in self.attributes else alike[0]]
        values = list(map(as_text, column.tolist()))
        if blank := [id_ for id_, text in zip(self.features, values, strict=True) if not text]:
            raise UserError(
                f"In {self.path}, the attribute {attribute!r} is empty for the features "
                f"{listing(dict.fromkeys(blank))}. Fill it in, or delete them."
            )
        return values


def as_text(value: Any) -> str:
    """The same for 3, 3.0 and "3", since formats and programs differ in a column's type."""
    if value is None or value != value:
        return ""
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return str(int(value) if is_whole else value).strip()


def read_polygons(path: Path, layer: str | None = None) -> Polygons:
    """Features without a geometry are left out. ``layer`` is one of a GeoPackage's."""
    require_geo(f"Reading {path}", "pyogrio", "shapely")
    import pyogrio
    import shapely

    with read_errors(path, "polygons"), _offline(pyogrio), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of heights and repeated ids, which do not matter here
        source, states_crs, points = _checked_source(path)
        layer = _layer_among(pyogrio.list_layers(source), layer, path)
        meta, features, stored, columns = pyogrio.raw.read(
            source,
            layer=layer,
            force_2d=True,
            return_fids=True,
            datetime_as_string=True,
            encoding=_encoding(path),
        )
        shapes = shapely.from_wkb(stored, on_invalid="ignore")
    for feature, raw, shape in zip(features, stored, shapes, strict=True):
        if raw is not None and not shapely.is_valid(shape):
            raise UserError(
                f"Feature {feature} of {path} is an invalid geometry: "
                f"{shapely.is_valid_reason(shape) or 'a ring is open or too short'}. Repair the "
                f"file, as QGIS's Fix Geometries does."
            )
    # GDAL skips what it cannot parse.
    pairs = zip_longest(points, shapely.get_num_coordinates(shapes), fillvalue=0)
    if lost := [n for n, (stated, found) in enumerate(pairs, 1) if found < stated]:
        raise UserError(
            f"The geometry of {path} cannot be read in the features {listing(lost)}, counted from "
            f"1. Check their type, and that their coordinates are numbers."
        )
    rows = np.arange(len(shapes))
    while (shapely.get_type_id(shapes) >= _COLLECTION).any():
        shapes, owners = shapely.get_parts(shapes, return_index=True)
        rows = rows[owners]
    drawn = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    shapes, rows = shapes[drawn], rows[drawn]
    for index in np.flatnonzero(shapely.get_type_id(shapes) != _POLYGON)[:1]:
        raise UserError(
            f"Feature {features[rows[index]]} of {path} is a {shapes[index].geom_type}, which "
            f"covers no ground. Buffer it into a polygon, or delete it."
        )
    # GDAL takes a GeoJSON that names no CRS for longitude and latitude, whatever its numbers.
    is_placed = states_crs or (abs(shapely.bounds(shapes)) <= (360, 90, 360, 90)).all()
    attributes = {name: column[rows] for name, column in zip(meta["fields"], columns, strict=True)}
    return Polygons(
        path, _crs(meta["crs"]) if is_placed else None, shapes, features[rows], attributes
    )


def _encoding(path: Path) -> str | None:
    """GDAL takes a Shapefile without a .cpg for Latin-1, whose accents are never valid UTF-8."""
    cpg, dbf = (
        next(filter(Path.is_file, map(path.with_suffix, (s, s.upper()))), None)
        for s in (".cpg", ".dbf")
    )
    if path.suffix.lower() != ".shp" or cpg or not dbf:
        return None
    table = dbf.read_bytes()
    try:
        table[int.from_bytes(table[8:10], "little") :].decode()  # the records, after the header
    except UnicodeDecodeError:
        return None
    return "UTF-8"


def _crs(stated: str | None) -> Any:
    from rasterio.crs import CRS

    crs = stated and CRS.from_user_input(stated)
    # A GeoPackage without one has a placeholder.
    return None if not crs or '["Undefined ' in crs.to_wkt()[:40] else crs


@contextmanager
def _offline(pyogrio: Any) -> Iterator[None]:
    """pyogrio's wheels bring a GDAL of their own, which rasterio's settings do not reach."""
    before = {name: pyogrio.get_gdal_config_option(name) for name in OFFLINE}
    pyogrio.set_gdal_config_options(OFFLINE)
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options(before)


def _checked_source(path: Path) -> tuple[str, bool, list[int]]:
    """What GDAL can open only in its suffix's format, and whether GDAL's CRS is the file's own.

    Last come the numbers of points in a GeoJSON's features.
    """
    if not (signature := _SIGNATURES.get(path.suffix.lower())):
        content = json.loads(path.read_text("utf-8-sig"), object_pairs_hook=partial(_object, path))
        content = content if isinstance(content, dict) else {"crs": None, "points": []}
        return f"GeoJSON:{path.absolute()}", bool(content["crs"]), content["points"]
    with path.open("rb") as file:
        if not (header := file.read(28)).startswith(signature):
            raise ValueError(f"its content is not that of a {path.suffix} file")
    if path.suffix.lower() == ".shp" and path.stat().st_size < 2 * int.from_bytes(
        header[24:], "big"
    ):
        raise ValueError("it is shorter than its header says. Copy it again")
    if "!" in str(path.absolute()):
        raise ValueError("pyogrio takes the ! in its path for an archive. Rename that")
    return str(path.absolute()), True, []


def _object(path: Path, members: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of a GeoJSON. GDAL fetches a CRS that is a link, in any case, and also a geometry's own."""
    members = [(key.partition("\0")[0].lower(), value) for key, value in members]
    systems = [value for key, value in members if key == "crs" and value]
    if any(isinstance(crs, dict) and crs["is_link"] for crs in systems):
        raise UserError(
            f"{path} gives its CRS as a link, which is not followed. Save it from a GIS with the "
            f"CRS itself."
        )
    kinds = (str(value).lower() for key, value in members if key == "type")
    is_link, named = any(kind.startswith(("link", "url")) for kind in kinds), dict(members)
    parts = named.get("features")
    parts = parts if isinstance(parts, list) else [[named.get(key) for key in _GEOMETRY_KEYS]]
    return {"crs": systems, "is_link": is_link, "points": list(map(_count_points, parts))}


def _count_points(node: Any) -> int:
    """In nested lists of coordinates, and of what ``_object`` gave."""
    if isinstance(node, dict):
        return sum(node["points"])
    if not isinstance(node, list):
        return int(isinstance(node, str))
    is_point = any(isinstance(value, int | float) for value in node)
    return 1 if is_point else sum(map(_count_points, node))


def _layer_among(layers: np.ndarray, wanted: str | None, path: Path) -> str | None:
    """``layers`` is (n, 2): name and kind of geometry. A table, such as of styles, has none."""
    names = [name for name, kind in layers if kind]
    areas = [name for name, kind in layers if kind and not ("Point" in kind or "Line" in kind)]
    if wanted in names:
        return wanted
    if len(choices := areas or names) == 1 and not (wanted and path.suffix.lower() == ".gpkg"):
        return choices[0]
    raise UserError(
        f"{path} has the layers {listing(names, 20) or 'of tables only'}. Keep one of polygons, "
        f"or choose the labels' with --cfg-options scenes.layer=NAME."
    )


class PolygonRasterizer:
    """Polygons on the pixels of one scene. A pixel is covered if its centre is.

    Args:
        values: the number to burn for each polygon. The smaller of two lies on top.
    """

    def __init__(self, polygons: Polygons, values: np.ndarray, scene: Raster) -> None:
        import shapely

        grid = _grid_for(polygons, scene)
        near = _near(polygons, grid)
        shapes = shapely.transform(polygons.shapes[near], partial(to_pixels, polygons.crs, grid))
        is_placed = np.isfinite(shapely.bounds(shapes)).all(1)
        shapes, near = shapes[is_placed], near[is_placed]
        inside = np.flatnonzero(
            shapely.intersects(shapes, shapely.box(0, 0, grid.width, grid.height))
        )
        order = inside[np.argsort(-shapely.area(shapes[inside]), kind="stable")]
        self._tree, self._values = shapely.STRtree(shapes[order]), values[near[order]]
        #: A message, if there are polygons and none touches the scene.
        self.miss = _miss(polygons, scene) if len(polygons.shapes) and not len(order) else None

    def burn(self, rows: slice, columns: slice, fill: int) -> np.ndarray:
        """int32 (h, w) of that window, with ``fill`` where there is no polygon."""
        import shapely
        from rasterio import Affine
        from rasterio.features import rasterize

        burnt = np.full((rows.stop - rows.start, columns.stop - columns.start), fill, np.int32)
        box = columns.start - 1, rows.start - 1, columns.stop + 1, rows.stop + 1
        found = np.sort(self._tree.query(shapely.box(*box)))
        # A coastline may have a million corners, which rasterio would copy one by one.
        clipped = shapely.clip_by_rect(self._tree.geometries[found], *box)
        pairs = zip(clipped, self._values[found].tolist(), strict=True)
        if shapes := [(shape, value) for shape, value in pairs if not shape.is_empty]:
            rasterize(shapes, out=burnt, transform=Affine.translation(columns.start, rows.start))
        return burnt


def _grid_for(polygons: Polygons, scene: Raster) -> Grid:
    """A scene without a place has its pixels for coordinates."""
    from rasterio import Affine

    if scene.georeference and not scene.grid:
        raise UserError(
            f"{scene.name} is not rectified, so the polygons {polygons.path} cannot be laid on "
            f"it. Warp it first, as `rio warp` does."
        )
    grid = scene.grid or Grid(None, Affine.identity(), scene.height, scene.width)
    if len(polygons.shapes) and bool(grid.crs) != bool(polygons.crs):
        has, lacks = (scene.name, polygons.path)[:: 1 if grid.crs else -1]
        raise UserError(
            f"{has} has a CRS, but {lacks} has none. Assign it in a GIS. A Shapefile keeps it in "
            f"its .prj, and a GeoJSON that names none holds longitudes and latitudes."
        )
    return grid


def _near(polygons: Polygons, grid: Grid) -> np.ndarray:
    """The indexes of those around the scene. Its CRS may be unable to show the others."""
    import shapely

    if not (len(polygons.shapes) and grid.crs) or polygons.crs == grid.plane:
        return np.arange(len(polygons.shapes))
    left, bottom, right, top = shapely.bounds(polygons.shapes).T
    is_near = np.zeros(len(left), bool)
    for west, south, east, north in (box.bounds for box in boxes_around(grid, polygons.crs)):
        is_near |= (left <= east) & (right >= west) & (bottom <= north) & (top >= south)
    return np.flatnonzero(is_near)


def boxes_around(grid: Grid, crs: Any) -> list[Any]:
    """Shapely's, in ``crs``: one for each way to count longitudes. None if it cannot show it."""
    import shapely
    from rasterio.warp import transform_bounds

    xs, ys = grid.points([0, grid.width] * 2, [0, 0, grid.height, grid.height])
    bounds = xs.min(), ys.min(), xs.max(), ys.max()
    if crs != grid.plane:
        bounds = transform_bounds(grid.plane, crs, *bounds)
    if not np.isfinite(bounds).all():
        return []
    west, south, east, north = bounds
    east += 360 * (east < west)
    turns = (-360, 0, 360) if crs.is_geographic else (0,)
    return [shapely.box(west + turn, south, east + turn, north) for turn in turns]


def to_pixels(crs: Any, grid: Grid, points: np.ndarray) -> np.ndarray:
    """(n, 2) in ``crs`` -> (n, 2) of column and row."""
    from rasterio.warp import transform

    xs, ys = points.T
    if len(points) and crs and crs != grid.plane:
        xs, ys = map(np.array, transform(crs, grid.plane, xs, ys))
    if crs and grid.plane.is_geographic:  # its longitudes may run past 180
        centre, _ = grid.points([grid.width / 2], [grid.height / 2])
        xs = xs - 360 * np.round((xs - centre) / 360)
    with np.errstate(invalid="ignore"):  # a place that this CRS cannot show is infinite
        return grid.pixels(xs, ys).T


def _miss(polygons: Polygons, scene: Raster) -> str:
    import shapely

    west, south, east, north = shapely.total_bounds(polygons.shapes)
    return (
        f"No polygon of {polygons.path} touches {scene.name}. They lie from ({west:.8g}, "
        f"{south:.8g}) to ({east:.8g}, {north:.8g}) in {name_of(polygons.crs)}, and the scene has "
        f"{scene.grid or f'{scene.width}x{scene.height} pixels'}. Check each one's CRS, and that "
        f"x comes before y."
    )
