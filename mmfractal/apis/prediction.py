"""Running a model over files and folders of images."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mmfractal.registry import TASKS
from mmfractal.tasks.image_files import predict_images
from mmfractal.utils.moved import moved_names

__getattr__ = moved_names(__name__)


def predict(
    model: Any,
    inputs: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    score_threshold: float = 0.3,
    pictures: bool = True,
) -> list[dict[str, Any]]:
    """Predict each image of ``inputs``, files or folders, with a model from ``load_model``.

    Writes ``predictions.json`` and the pictures into ``out``, and returns the former's records.
    An image that cannot be read does not stop the rest: its record has an ``error``.
    """
    predictor = TASKS.of(model).predictor(model, Path(out).expanduser(), score_threshold, pictures)
    return predict_images(predictor, [inputs] if isinstance(inputs, str | Path) else inputs)
