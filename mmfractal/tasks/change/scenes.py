"""Running a change detector over one pair of any size."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from mmfractal.datasets.change.pairs import (
    Pair,
    Source,
    check_scale,
    no_data,
    open_pair,
    sample_pixels,
)
from mmfractal.errors import UserError
from mmfractal.models.tiling import Tiling
from mmfractal.tasks.task import kinds_of

_PER_PIXEL_STEPS = ("LoadPair", "PackPair")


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
) -> np.ndarray:
    """uint8 (H, W): 1 where the pair changed, and 0 elsewhere and where it has no data.

    Args:
        model: from ``load_model``.
        before, after: files, or arrays (H, W, bands) in the units and band order of the training
            files, so RGB for ordinary pictures. NaN and masked values mean no data.
        tile, overlap: in pixels. By default those of the model's ``test_cfg``.
        probabilities: return float32 probabilities of change instead, NaN where there is no data.
    """
    tiling = checked_tiling(model, tile, overlap)
    with open_pair(before, after) as pair:
        check_pair(model, pair)
        shape = pair.after.height, pair.after.width
        result = np.empty(shape, np.float32 if probabilities else np.uint8)
        for rows, odds in log_odds(model, pair, tiling):
            result[rows] = torch.from_numpy(odds).sigmoid().numpy() if probabilities else odds > 0
    return result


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


def check_pair(model: Any, pair: Pair) -> None:
    if pair.after.bands != model.bands:
        raise UserError(
            f"{pair} have {pair.after.bands} bands, but the model takes {model.bands}. Give it "
            f"the bands that it was trained on; an array's shape is (H, W, bands)."
        )
    model.data_preprocessor.check_bands(pair.after.bands, f"{pair} have")
    for date in (pair.before, pair.after):
        fix = "Scale the image as the training images were."
        check_scale(sample_pixels(date), date.name, model.data_preprocessor, fix)


def log_odds(model: Any, pair: Pair, tiling: Tiling) -> Iterator[tuple[slice, np.ndarray]]:
    """Strips of rows from top to bottom: above 0 where changed, NaN where there is no data."""
    size = pair.after.height, pair.after.width
    with tqdm(total=tiling.count(*size), desc="Tiles", unit="tile", delay=2, leave=False) as bar:

        def score(rows: slice, columns: slice) -> Tensor:
            odds = _score_tile(model, pair.read(rows, columns))
            bar.update()
            return odds

        top = 0
        for strip in tiling.blend(score, *size):
            yield slice(top, top + len(strip)), strip.numpy()
            top += len(strip)


@torch.no_grad()
def _score_tile(model: Any, values: np.ndarray) -> Tensor:
    absent = torch.from_numpy(no_data(values))
    if absent.all():
        return torch.full(absent.shape, torch.nan)
    inputs = model.data_preprocessor.normalise(torch.from_numpy(values).permute(2, 0, 1)[None])
    unchanged, changed = model.encode_decode(inputs)[0].float()
    odds = (changed - unchanged).cpu()
    if not odds.isfinite().all():
        raise UserError(
            f"The model gave no finite result for values from {np.nanmin(values):.4g} to "
            f"{np.nanmax(values):.4g}. If one of them marks no data, declare it in the file."
        )
    return odds.masked_fill(absent, torch.nan)
