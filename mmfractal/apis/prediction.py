"""Running a model over files, folders and images in memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.registry import TASKS
from mmfractal.tasks.image_files import Input, predict_images
from mmfractal.utils.moved import moved_names

__getattr__ = moved_names(__name__)


def predict(
    model: Any,
    inputs: Input | Iterable[Input],
    out: str | Path | None = None,
    *,
    score_threshold: float = 0.3,
    pictures: bool = True,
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
        **options: for a segmentation model, those of docs/scene_prediction.md. For a detector, a
            ``format``, coco or yolo, in which to also write its objects as annotations.
    """
    folder = None if out is None else Path(out).expanduser()
    predictor = TASKS.of(model).predictor(model, folder, score_threshold, pictures)
    predictor.configure(options)
    is_batch = isinstance(inputs, np.ndarray) and inputs.ndim == 4
    is_several = is_batch or (isinstance(inputs, Iterable) and not isinstance(inputs, Input))
    given: Any = inputs if is_several else [inputs]
    return predict_images(predictor, given)
