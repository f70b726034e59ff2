"""Running a model over files, folders and images in memory."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError
from mmfractal.io.rasters import Band
from mmfractal.io.scenes import Source
from mmfractal.nn import prepared_weights
from mmfractal.registry import TASKS
from mmfractal.tasks.image_files import Input, predict_images
from mmfractal.utils.doubts import trusting_values


def predict(
    model: Any,
    inputs: Input | Iterable[Input],
    out: str | Path | None = None,
    *,
    score_threshold: float = 0.3,
    pictures: bool = True,
    trust_values: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """A record for each image of ``inputs``, with a model from ``load_model``.

    An image that cannot be read does not stop the rest: its record has an ``error``.

    Args:
        inputs: one or several files, folders, PIL images and arrays. An array is uint8 (H, W, 3)
            in **RGB** order, (H, W, 4) with alpha, (H, W) for grey, or a batch (N, H, W, bands).
            A record's ``image`` is the file, or else the position in ``inputs``.
        out: a folder for ``predictions.json``, the maps and the pictures. Without one, nothing is
            written or drawn, and ``class_map`` and ``saliency_map`` are (H, W) arrays.
        trust_values: take very dark or bright inputs as they are, and not for another scale.
        **options: for a segmentation model, the flags for scenes. For a detector, a
            ``format``, coco or yolo, in which to also write its objects as annotations.
    """
    folder = None if out is None else Path(out).expanduser()
    predictor = TASKS.of(model).predictor(model, folder, score_threshold, pictures)
    predictor.configure(options)
    is_batch = isinstance(inputs, np.ndarray) and inputs.ndim == 4
    is_several = is_batch or (isinstance(inputs, Iterable) and not isinstance(inputs, Input))
    given: Any = inputs if is_several else [inputs]
    with prepared_weights(model), trusting_values(trust_values):
        return predict_images(predictor, given)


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
    trust_values: bool = False,
) -> np.ndarray:
    """uint8 (H, W): 1 where the pair changed, and 0 elsewhere and where it has no data.

    It lies on the earlier date's grid.

    Args:
        model: from ``load_model``.
        before, after: scenes, or arrays (H, W, bands) in the units and band order of the training
            files, so RGB for ordinary pictures. NaN and masked values mean no data.
        tile, overlap: in pixels. By default those of the model's ``test_cfg``.
        probabilities: return float32 probabilities of change instead, NaN where there is no data.
        bands, no_data, resolution, threshold, min_area: as the flags of ``mmfractal predict``.
        trust_values: as for ``predict``.
    """
    options: dict[str, Any] = {
        "tile": tile,
        "overlap": overlap,
        "probabilities": probabilities,
        "bands": bands,
    }
    options |= {"no_data": no_data, "resolution": resolution}
    with prepared_weights(model), trusting_values(trust_values):
        return TASKS.of(model).predict_map(
            model, (before, after), threshold=threshold, min_area=min_area, **options
        )


def predict_pairs(
    model: Any,
    before: str | Path,
    after: str | Path,
    out: str | Path,
    *,
    tile: int | None = None,
    overlap: int | None = None,
    pictures: bool = True,
    geojson: bool = False,
    trust_values: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Predict two scenes, or the scenes of two folders matched by stem, into ``out``.

    Returns the records of ``predictions.json``, which is written last, also if the run is cut
    short. In folders, a pair that cannot be read does not stop the rest: its record has an
    ``error``. ``options`` are the other flags of ``mmfractal predict``.
    """
    if (task := TASKS.of(model)).dates != 2:
        raise UserError(f"A {type(model).__name__} does not compare dates.")
    options |= {"tile": tile, "overlap": overlap, "geojson": geojson, "pictures": pictures}
    with prepared_weights(model), trusting_values(trust_values):
        return task.predict(model, (before, after), Path(out), score_threshold=0.0, **options)
