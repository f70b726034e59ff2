"""What ``predict`` may be asked about a scene, and what it tells of one."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from mmengine.logging import print_log

from mmfractal.errors import UserError, flags, listing
from mmfractal.io.failures import import_rasterio, require_geo
from mmfractal.io.rasters import Band, Raster, band_key
from mmfractal.io.scenes import Reading, undeclared_filler

from .imagery import OPTIONS

_RESOLUTIONS_APART = 1.5


@dataclass(frozen=True)
class SceneOptions:
    """The flags of docs/scene_prediction.md. None leaves the choice to the model."""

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

    def reading(self, model: Any) -> Reading:
        """As in its training, unless these options say otherwise."""
        trained = {key: value for key, value in imagery_of(model).items() if key in OPTIONS}
        given: dict[str, Any] = {
            "bands": self.bands,
            "no_data": self.no_data,
            "resolution": self.resolution,
        }
        return Reading(**trained | {k: v for k, v in given.items() if v is not None})


def imagery_of(model: Any) -> Mapping[str, Any]:
    return getattr(model, "cfg", {}).get("imagery") or {}


def report(
    model: Any, scene: Raster, stored: Sequence[Raster], notes: Iterable[str]
) -> dict[str, list[str]]:
    """Log how the ``stored`` rasters became ``scene``, and any doubts. Returns a record's part."""
    folders = [
        f"{raster.name} is one scene with the bands {listing(raster.band_names, 20)}."
        for raster in stored
        if raster.is_folder
    ]
    doubts = *map(undeclared_filler, stored), _other_bands(model, scene), _other_scale(model, scene)
    found = {"notes": [*folders, *notes], "warnings": [*filter(None, doubts)]}
    for lines, level in zip(found.values(), (logging.INFO, logging.WARNING), strict=True):
        for line in lines:
            print_log(line, logger="current", level=level)
    return {key: lines for key, lines in found.items() if lines}


def _other_bands(model: Any, scene: Raster) -> str | None:
    if not isinstance(trained := imagery_of(model).get("band_names"), list | tuple):
        return None
    own, known = ([band_key(str(name)) for name in names] for names in (scene.band_names, trained))
    # A file that shares no name may describe the same bands in words of its own.
    if own == known or not (scene.is_folder or set(own) & set(known)):
        return None
    return (
        f"{scene.name} is read with the bands {listing(scene.band_names, 20)}, but the model was "
        f"trained on {listing(trained, 20)}. Choose those, in that order, with --bands."
    )


def _other_scale(model: Any, scene: Raster) -> str | None:
    trained, own = imagery_of(model).get("resolution"), scene.grid and scene.grid.resolution
    if not (own and isinstance(trained, int | float) and trained > 0):
        return None
    if max(own / trained, trained / own) <= _RESOLUTIONS_APART:
        return None
    return (
        f"{scene.name} is read at {own:.4g} m a pixel, but the model was trained at {trained:g} m. "
        f"--resolution {trained:g} resamples it."
    )
