"""Where pixels lie on the ground. GDAL does the geometry."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

_TOLERANCE = 0.01  # pixels
_GEOCENTRIC = "EPSG:4978"  # metres from the Earth's centre, which no projection distorts
_ANY_PLANE = "EPSG:3857"  # GDAL warps only between named systems, and ignores two that are equal
_OUTLINE_SIDE = 512
_Pair = tuple[float, float]


@dataclass(frozen=True)
class Grid:
    """``transform`` is an ``Affine`` from (column, row) to ``crs``, which may be None."""

    crs: Any
    transform: Any
    height: int
    width: int

    @classmethod
    def of(cls, georeference: Mapping[str, Any], height: int, width: int) -> "Grid | None":
        """None for an image that has no place, or only control points."""
        transform = georeference.get("transform")
        if transform is None or transform.is_degenerate:
            return None
        return cls(georeference.get("crs") or None, transform, height, width)

    @property
    def georeference(self) -> dict[str, Any]:
        return {"crs": self.crs, "transform": self.transform}

    @cached_property
    def plane(self) -> Any:
        """The CRS without its vertical datum, which moves no pixel."""
        from rasterio.crs import CRS

        crs = CRS.from_user_input(self.crs or _ANY_PLANE)
        parts = crs.to_dict(projjson=True).get("components")
        return CRS.from_user_input(json.dumps(parts[0])) if parts else crs

    @cached_property
    def resolution(self) -> float | None:
        """The side of a pixel in metres on the ground, in the middle. None without a CRS."""
        from rasterio.warp import transform

        if not self.crs or not (self.plane.is_projected or self.plane.is_geographic):
            return None
        nominal = math.sqrt(abs(self.transform.determinant))
        nominal *= self.plane.linear_units_factor[1] if self.plane.is_projected else 0
        column, row = self.width / 2, self.height / 2
        xs, ys = self.points([column, column + 1, column], [row, row, row + 1])
        try:
            origin, right, below = np.transpose(transform(self.plane, _GEOCENTRIC, xs, ys, [0] * 3))
        except Exception:  # PROJ's errors are private. It refuses other planets, and far points.
            return nominal or None
        true = math.sqrt(np.linalg.norm(np.cross(right - origin, below - origin)))
        # UTM's 10 m are 10.004 on the ground, but Web Mercator's may be 5.
        return nominal if math.isclose(nominal, true, rel_tol=0.01) else true

    def window(self, rows: slice, columns: slice) -> "Grid":
        """That part. The slices may reach beyond the edges."""
        size = rows.stop - rows.start, columns.stop - columns.start
        return self._like(size, start=(rows.start, columns.start))

    def resized(self, height: int, width: int) -> "Grid":
        """The same ground in another number of pixels."""
        return self._like((height, width), steps=(self.height / height, self.width / width))

    def at_resolution(self, metres: float) -> "Grid":
        """From the same corner, with pixels of that size. It needs a ``resolution``."""
        factor = metres / (self.resolution or math.nan)
        height, width = (max(round(side / factor), 1) for side in (self.height, self.width))
        return self._like((height, width), steps=(factor, factor))

    def offset_of(self, other: "Grid") -> tuple[int, int] | None:
        """The (row, column) at which ``other`` starts, if its pixels are pixels of this grid."""
        if self.crs != other.crs and self.plane != other.plane:
            return None
        corners = np.array([[0, other.width, 0], [0, 0, other.height]])
        moved = self.pixels(*other.points(*corners)) - corners
        column, row = start = moved[:, 0].round()
        return (int(row), int(column)) if abs(moved - start[:, None]).max() <= _TOLERANCE else None

    def matches(self, other: "Grid") -> bool:
        is_alike = (self.crs, self.height, self.width) == (other.crs, other.height, other.width)
        return is_alike and self.offset_of(other) == (0, 0)

    def extent_of(self, other: "Grid") -> tuple[float, float, float, float]:
        """(top, bottom, left, right) of the box around ``other``, in pixels of this grid."""
        from rasterio.warp import transform_bounds

        xs, ys = other.points([0, other.width] * 2, [0, 0, other.height, other.height])
        if self.plane != other.plane:
            box = xs.min(), ys.min(), xs.max(), ys.max()
            west, south, east, north = transform_bounds(other.plane, self.plane, *box)
            if self.plane.is_geographic:
                west, east = self._own_longitudes(west, east)
            xs, ys = np.array([west, east] * 2), np.array([south, south, north, north])
        with np.errstate(invalid="ignore"):  # a place that this CRS cannot show is infinite
            columns, rows = self.pixels(xs, ys)
        return rows.min(), rows.max(), columns.min(), columns.max()

    def overlaps(self, other: "Grid") -> bool:
        if start := self.offset_of(other):
            return -other.height < start[0] < self.height and -other.width < start[1] < self.width
        first, second = (
            grid.resized(min(grid.height, _OUTLINE_SIDE), min(grid.width, _OUTLINE_SIDE))
            for grid in (self, other)
        )
        # Both ways round, since either may be smaller than a pixel of the other's outline.
        return any(
            (warp(np.ones((1, a.height, a.width), np.float32), a, b, "nearest") == 1).any()
            for a, b in ((first, second), (second, first))
        )

    def __str__(self) -> str:
        size = self.resolution or math.sqrt(abs(self.transform.determinant))
        return (
            f"{self.width}x{self.height} pixels of {size:.4g}{' m' if self.resolution else ''} "
            f"from ({self.transform.c:.10g}, {self.transform.f:.10g}) in {name_of(self.crs)}"
        )

    def points(self, columns: Any, rows: Any) -> np.ndarray:
        """(2, n): the x and y of those places in the image."""
        return _applied(self.transform, columns, rows)

    def pixels(self, xs: Any, ys: Any) -> np.ndarray:
        """(2, n): the column and row of those points."""
        return _applied(~self.transform, xs, ys)

    def _own_longitudes(self, west: float, east: float) -> tuple[float, float]:
        """A grid may run past 180 degrees. A box across its two ends needs all of its width."""
        own, _ = self.points([0, self.width] * 2, [0, 0, self.height, self.height])
        east += 360 * (east < west)
        turns = [t for t in (-360, 0, 360) if west + t < own.max() and east + t > own.min()] or [0]
        return west + turns[0], east + turns[-1]

    def _like(self, size: tuple[int, int], start: _Pair = (0, 0), steps: _Pair = (1, 1)) -> "Grid":
        """``size`` pixels from ``start``, of ``steps`` own pixels each. Rows come first."""
        change = [[steps[1], 0, start[1]], [0, steps[0], start[0]], [0, 0, 1]]
        transform = type(self.transform)(*(_matrix(self.transform) @ change).ravel().tolist())
        grid = Grid(self.crs, transform, *size)
        vars(grid)["plane"] = self.plane  # finding it takes longer than reading a small window
        return grid


def _matrix(transform: Any) -> np.ndarray:
    """(2, 3). No operator for products suits all versions of ``Affine``."""
    return np.reshape(tuple(transform)[:6], (2, 3))


def _applied(transform: Any, xs: Any, ys: Any) -> np.ndarray:
    """(2, n)."""
    return _matrix(transform) @ [xs, ys, np.ones(len(xs))]


def name_of(crs: Any) -> str:
    if not crs:
        return "no CRS"
    code = crs.to_authority()
    return ":".join(code) if code else crs.to_dict(projjson=True).get("name", "an unnamed CRS")


def warp(
    values: np.ndarray, source: Grid, target: Grid, resampling: str, **options: Any
) -> np.ndarray:
    """float32 (bands, H, W) with NaN for no data -> (bands, h, w). ``options`` are GDAL's."""
    from rasterio.warp import Resampling, reproject

    warped = np.full((len(values), target.height, target.width), np.nan, np.float32)
    reproject(
        values,
        warped,
        src_transform=source.transform,
        src_crs=source.plane,
        src_nodata=np.nan,
        dst_transform=target.transform,
        dst_crs=target.plane,
        dst_nodata=np.nan,
        resampling=Resampling[resampling],
        UNIFIED_SRC_NODATA="PARTIAL",  # a gap in one band must not spread
        **options,
    )
    return warped
