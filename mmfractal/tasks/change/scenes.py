"""Running a change detector over one pair of any size."""

import math
from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmfractal.datasets.change.pairs import Pair, check_scale, open_pair
from mmfractal.errors import UserError
from mmfractal.evaluation.change_pictures import overlay
from mmfractal.io.rasters import Band
from mmfractal.io.scenes import Source, sample_pixels
from mmfractal.models.tiling import Tiling
from mmfractal.tasks.outputs import Record
from mmfractal.tasks.scenes.layers import Layers
from mmfractal.tasks.scenes.options import SceneOptions, report
from mmfractal.tasks.scenes.tiles import Piece, blended
from mmfractal.tasks.task import kinds_of

MASKS, OVERLAYS = "change_masks", "overlays"
CHANGED, NO_DATA = 255, 127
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


def is_change_detector(model: Any) -> bool:
    return "SiameseSegmentor" in kinds_of(model)


def predict_change(
    model: Any,
    before: Source,
    after: Source,
    *,
    tile: int | None = None,
    overlap: int | None = None,
    probabilities: bool = False,
    bands: Sequence[Band] | None = None,
    no_data: float | None = None,
    resolution: float | None = None,
    threshold: float | None = None,
    min_area: float | None = None,
) -> np.ndarray:
    """uint8 (H, W): 1 where the pair changed, and 0 elsewhere and where it has no data.

    It lies on the earlier date's grid.

    Args:
        model: from ``load_model``.
        before, after: scenes, or arrays (H, W, bands) in the units and band order of the training
            files, so RGB for ordinary pictures. NaN and masked values mean no data.
        tile, overlap: in pixels. By default those of the model's ``test_cfg``.
        probabilities: return float32 probabilities of change instead, NaN where there is no data.
        bands, no_data, resolution, threshold, min_area: as the flags of docs/scene_prediction.md.
    """
    tiling = checked_tiling(model, tile, overlap)
    options = SceneOptions(
        bands=bands, no_data=no_data, resolution=resolution, threshold=threshold, min_area=min_area
    )
    with open_pair(before, after, options.reading(model)) as pair:
        examine_pair(model, pair)
        layers, pieces = ChangeLayers(pair.after, options), odds_pieces(model, pair, tiling)
        if probabilities:
            return layers.probability_array(pieces)[0]
        return (layers.label_array(pieces) == CHANGED).astype(np.uint8)


def checked_tiling(model: Any, tile: int | None, overlap: int | None) -> Tiling:
    if not is_change_detector(model):
        raise UserError(f"A {type(model).__name__} does not detect change between two dates.")
    steps = [str(step["type"]) for step in getattr(model, "cfg", {}).get("test_pipeline") or ()]
    if others := [step for step in steps if not step.endswith(_PER_PIXEL_STEPS)]:
        raise UserError(
            f"Scenes are predicted as they are stored, but the model's test pipeline has "
            f"{', '.join(others)}. Apply that to the files, and give --config a config without it."
        )
    return model.tiling(tile, overlap)


def check_pair(model: Any, pair: Pair, causes: Sequence[str] = ()) -> None:
    """``causes`` are known doubts, which would explain values out of scale."""
    if pair.after.bands != model.bands:
        raise UserError(
            f"{pair} have {pair.after.bands} bands, but the model takes {model.bands}. Choose the "
            f"bands that it was trained on with --bands; an array's shape is (H, W, bands)."
        )
    model.data_preprocessor.check_bands(pair.after.bands, f"{pair} have")
    for date in (pair.before, pair.after):
        fix = " ".join(["Scale the image as the training images were.", *causes])
        check_scale(sample_pixels(date), date.name, model.data_preprocessor, fix)


def examine_pair(model: Any, pair: Pair) -> Record:
    """Check it, and log how it is read. Returns what was logged."""
    told = report(model, pair.before, pair.stored, pair.notes)
    check_pair(model, pair, told.get("warnings", ()))
    return told


def odds_pieces(model: Any, pair: Pair, tiling: Tiling) -> Iterator[Piece]:
    def score(values: np.ndarray) -> Tensor:
        inputs = model.data_preprocessor.normalise(torch.from_numpy(values).permute(2, 0, 1)[None])
        unchanged, changed = model.encode_decode(inputs)[0].float()
        return (changed - unchanged)[None]

    return blended(pair.after, pair.read, score, 1, tiling, pair.after.width)


def log_odds(model: Any, pair: Pair, tiling: Tiling) -> Iterator[tuple[slice, np.ndarray]]:
    """Strips of rows from top to bottom: above 0 where changed, NaN where there is no data."""
    return ((rows, odds[0]) for rows, _, odds in odds_pieces(model, pair, tiling))
