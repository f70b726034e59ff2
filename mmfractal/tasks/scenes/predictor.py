"""A model's results for one scene, of one date or two."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from mmfractal.io.rasters import Raster
from mmfractal.tasks.outputs import Outputs, Record

from .dates import Dates
from .layers import Layers
from .options import SceneOptions, report
from .tiling import Piece


class ScenePredictor(ABC):
    def __init__(self, model: Any, options: SceneOptions) -> None:
        self.model, self.options, self.reading = model, options, options.reading(model)

    @abstractmethod
    def check(self, dates: Dates, causes: list[str]) -> None:
        """Refuse bands or values that do not suit the model. ``causes`` may explain them."""

    @abstractmethod
    def layers(self, scene: Raster) -> Layers: ...

    @abstractmethod
    def pieces(self, dates: Dates) -> Iterator[Piece]: ...

    def examine(self, dates: Dates) -> Record:
        """Check them, and log how they are read. Returns what was logged."""
        told = report(self.model, dates.first, dates.stored, dates.notes)
        self.check(dates, told.get("warnings", []))
        return told

    def predict(self, dates: Dates, outputs: Outputs | None, name: str, pictures: bool) -> Record:
        """Without ``outputs``, the record holds arrays in place of files."""
        told, layers, pieces = self.examine(dates), self.layers(dates.last), self.pieces(dates)
        if outputs:
            return layers.write(pieces, outputs, name, pictures) | told
        return layers.in_memory(pieces) | told
