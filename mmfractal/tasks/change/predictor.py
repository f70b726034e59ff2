"""Running a change detector over one pair of any size."""

import math
from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmfractal.checkpoints.vmamba_tensors import NORMALISATION
from mmfractal.errors import UserError
from mmfractal.io.rasters import Raster
from mmfractal.io.scenes import Source, sample_pixels
from mmfractal.tasks.outputs import Record
from mmfractal.tasks.scenes.bands import RESCALE, check_scale
from mmfractal.tasks.scenes.dates import Dates, open_dates
from mmfractal.tasks.scenes.layers import Layers
from mmfractal.tasks.scenes.options import SceneOptions, imagery_of
from mmfractal.tasks.scenes.predictor import ScenePredictor
from mmfractal.tasks.scenes.tiling import Piece, blended

MASKS, OVERLAYS = "change_masks", "overlays"
CHANGED, NO_DATA = 255, 127
_COLOUR, _TINT = (255, 0, 255), 0.45
_PER_PIXEL_STEPS = ("LoadPair", "LoadWindow", "PackPair")


class ChangeLayers(Layers):
    """Its one score is the log odds of change."""

    key, folder, picture_folder = "mask", MASKS, OVERLAYS
    no_data, score_names = NO_DATA, ("changed",)
    regions = MappingProxyType({CHANGED: {}})

    def labels(self, scores: np.ndarray) -> np.ndarray:
        threshold = self.options.threshold or 0.5
        changed = scores[0] > math.log(threshold / (1 - threshold))
        return changed * np.uint8(CHANGED) + np.isnan(scores[0]) * np.uint8(NO_DATA)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return torch.from_numpy(scores).sigmoid().numpy()

    def summary(self, counts: np.ndarray) -> Record:
        return {"changed_pixels": int(counts[CHANGED]), "no_data_pixels": int(counts[NO_DATA])}

    def as_png(self, labels: np.ndarray) -> Image.Image:
        return Image.fromarray((labels == CHANGED) * np.uint8(CHANGED))

    def draw(self, picture: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return overlay(picture, labels == CHANGED)


def overlay(picture: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """``picture`` (h, w, 3), tinted where ``changed`` (h, w)."""
    picture = picture.copy()
    picture[changed] = np.round(picture[changed] * (1 - _TINT) + np.multiply(_COLOUR, _TINT))
    return picture


class ChangePredictor(ScenePredictor):
    def __init__(self, model: Any, options: SceneOptions) -> None:
        # Only 8-bit colour images take the statistics of photos.
        mean = list(model.data_preprocessor.band_mean)
        super().__init__(model, options, takes_colours=mean == list(NORMALISATION["mean"]))
        steps = [str(step["type"]) for step in getattr(model, "cfg", {}).get("test_pipeline") or ()]
        if others := [step for step in steps if not step.endswith(_PER_PIXEL_STEPS)]:
            raise UserError(
                f"Scenes are predicted as they are stored, but the model's test pipeline has "
                f"{', '.join(others)}. Apply that to the files, and give --config a config without "
                f"it."
            )
        self.tiling = model.tiling(options.tile, options.overlap)

    def check(self, dates: Dates, causes: list[str]) -> None:
        bands, normaliser = dates.last.bands, self.model.data_preprocessor
        if bands != self.model.bands:
            raise UserError(
                f"{dates} have {bands} bands, but the model takes {self.model.bands}. Choose the "
                f"bands that it was trained on with --bands; an array's shape is (H, W, bands)."
            )
        normaliser.check_bands(bands, f"{dates} have")
        fix, trained = " ".join([RESCALE, *causes]), imagery_of(self.model).get("dtype")
        for date, stored in zip(dates.rasters, dates.stored, strict=True):
            check_scale(sample_pixels(date), date.name, normaliser, fix, (stored.dtype, trained))

    def layers(self, scene: Raster) -> Layers:
        return ChangeLayers(scene, self.options)

    def pieces(self, dates: Dates) -> Iterator[Piece]:
        return blended(dates.last, dates.read, self._log_odds, 1, self.tiling, dates.last.width)

    def _log_odds(self, values: np.ndarray) -> Tensor:
        pair = torch.from_numpy(values).permute(2, 0, 1)[None]
        logits = self.model.encode_decode(self.model.data_preprocessor.normalise(pair))
        unchanged, changed = logits[0].float()
        return (changed - unchanged)[None]

    def in_array(self, sources: Sequence[Source]) -> np.ndarray:
        """What ``predict_change`` returns."""
        with open_dates(sources, self.reading) as dates:
            self.examine(dates)
            layers, pieces = self.layers(dates.last), self.pieces(dates)
            if self.options.probabilities:
                return layers.probability_array(pieces)[0]
            return (layers.label_array(pieces) == CHANGED).astype(np.uint8)
