"""A model's results for one scene, of one date or two."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from mmfractal.io.rasters import Raster
from mmfractal.tasks.outputs import Outputs, Record

from .bands import check_band_names
from .dates import Dates
from .layers import Layers
from .options import SceneOptions, imagery_of, report
from .tiling import Piece


class ScenePredictor(ABC):
    def __init__(self, model: Any, options: SceneOptions, takes_colours: bool) -> None:
        self.model, self.options = model, options
        self.reading = options.reading(model, takes_colours)

    @abstractmethod
    def check(self, dates: Dates, causes: list[str]) -> None:
        """Refuse bands or values that do not suit the model. ``causes`` may explain them."""

    @abstractmethod
    def layers(self, scene: Raster) -> Layers: ...

    @abstractmethod
    def pieces(self, dates: Dates) -> Iterator[Piece]: ...

    def examine(self, dates: Dates) -> Record:
        """Check them, and log how they are read. Returns what was logged."""
        for date in dates.stored:
            check_band_names(date, self.reading.band_names, "band_names" in imagery_of(self.model))
        told = report(dates)
        self.check(dates, told.get("warnings", []))
        return told

    def predict(self, dates: Dates, outputs: Outputs | None, name: str, pictures: bool) -> Record:
        """Without ``outputs``, the record holds arrays in place of files."""
        told, layers, pieces = self.examine(dates), self.layers(dates.last), self.pieces(dates)
        if outputs:
            return layers.write(pieces, outputs, name, pictures) | told
        return layers.in_memory(pieces) | told
