"""What ``predict`` may be asked about a scene, and what it tells of one."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from mmengine.logging import print_log

from mmfractal.errors import UserError, flags, listing
from mmfractal.io.failures import import_rasterio, require_geo
from mmfractal.io.filler import undeclared_filler
from mmfractal.io.rasters import Band
from mmfractal.io.scenes import Reading

from .dates import Dates
from .imagery import OPTIONS

COLOURS = ("red", "green", "blue")


@dataclass(frozen=True)
class SceneOptions:
    """The flags of ``predict`` for scenes. None leaves the choice to the model."""

    tile: int | None = None
    overlap: int | None = None
    bands: Sequence[Band] | None = None
    no_data: float | None = None
    resolution: float | None = None
    geojson: bool = False
    probabilities: bool = False
    threshold: float | None = None
    min_area: float | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "SceneOptions":
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise UserError(
                f"This model takes no {flags(unknown)}. Its options are {listing(known, 20)}."
            )
        return cls(**given)

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise UserError(f"The threshold lies above 0 and below 1; got {self.threshold}.")
        if self.min_area is not None and not 0 <= self.min_area < math.inf:
            raise UserError(f"The least area is 0 or more; got {self.min_area}.")
        if self.min_area:
            import_rasterio("--min-area")

    def check_writable(self) -> None:
        """Before the work, and not after it."""
        if self.probabilities:
            import_rasterio("--probabilities")
        if self.geojson:
            require_geo("Writing GeoJSON", "rasterio", "shapely")

    def reading(self, model: Any, takes_colours: bool = False) -> Reading:
        """As in its training, unless these options say otherwise."""
        known = imagery_of(model)
        trained = {key: value for key, value in known.items() if key in OPTIONS}
        trained["resolution"] = (known.get("scenes") or {}).get("resolution")
        trained["usual_resolution"] = trained["resolution"] or known.get("resolution")
        if self.bands is not None:
            trained["band_names"] = ()
        elif takes_colours and not (trained.get("band_names") or trained.get("bands")):
            trained["band_names"] = COLOURS
        given: dict[str, Any] = {
            "bands": self.bands,
            "no_data": self.no_data,
            "resolution": self.resolution,
        }
        return Reading(**trained | {k: v for k, v in given.items() if v is not None})


def imagery_of(model: Any) -> Mapping[str, Any]:
    return getattr(model, "cfg", {}).get("imagery") or {}


def report(dates: Dates) -> dict[str, list[str]]:
    """Log how they are read, and any doubts. Returns a record's part."""
    folders = [
        f"{raster.name} is one scene with the bands {listing(raster.band_names, 20)}."
        for raster in dates.stored
        if raster.is_folder
    ]
    doubts = filter(None, map(undeclared_filler, dates.stored))
    found = {"notes": [*folders, *dates.notes], "warnings": [*doubts]}
    for lines, level in zip(found.values(), (logging.INFO, logging.WARNING), strict=True):
        for line in lines:
            print_log(line, logger="current", level=level)
    return {key: lines for key, lines in found.items() if lines}
