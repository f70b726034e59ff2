"""The salient-object task."""

from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from mmfractal.registry import TASKS
from mmfractal.tasks.drawing import ERROR_COLOURS
from mmfractal.tasks.predictor import PICTURES, Predictor
from mmfractal.tasks.segmentation.review import ErrorMapReview
from mmfractal.tasks.segmentation.task import Segmentation
from mmfractal.tasks.task import Task

from .metric import to_saliency_map
from .scorer import SaliencyScorer

SALIENCY_MAPS = "saliency_maps"


class SaliencyPredictor(Predictor):
    def run(self, batch: dict[str, Any]) -> np.ndarray:
        """uint8 (H, W)."""
        return to_saliency_map(super().run(batch).seg_logits.data)

    def describe(self, result: np.ndarray, name: str) -> dict[str, Any]:
        return {"saliency_map": self.save(Image.fromarray(result), f"{SALIENCY_MAPS}/{name}.png")}

    def draw(self, image: np.ndarray, result: np.ndarray) -> np.ndarray:
        """Dims what is not salient."""
        return (image * (0.2 + result[..., None] * np.float32(0.8 / 255))).astype(np.uint8)


class SaliencyReview(ErrorMapReview):
    """At a threshold of a half, as the boundary displacement error is."""

    legend = f"Each shows the image and the errors: {ERROR_COLOURS}"

    def predicted(self, sample: Any) -> Tensor | None:
        return sample.seg_logits.data >= 0 if hasattr(sample, "seg_logits") else None


@TASKS.register_module()
class Saliency(Segmentation):
    models = ("PGNet",)
    trusted_types = "PGNet LoadSaliencyMask"
    predictor_class = SaliencyPredictor
    output_folders = (PICTURES, SALIENCY_MAPS)
    review_class = SaliencyReview
    reads_scenes, headline = False, "maxF"
    example_size = Task.example_size

    def scorer(self, name: str, model: Any) -> SaliencyScorer:
        return SaliencyScorer(name, model)
