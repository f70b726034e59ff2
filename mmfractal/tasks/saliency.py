"""How much each pixel belongs to the object that draws the eye."""

from typing import Any

import numpy as np
from PIL import Image

from mmfractal.evaluation.pixel_review import SaliencyReview
from mmfractal.evaluation.saliency_metric import to_saliency_map
from mmfractal.registry import TASKS

from .predictor import PICTURES, Predictor
from .segmentation import Segmentation
from .task import Task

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


@TASKS.register_module()
class Saliency(Segmentation):
    models = ("PGNet",)
    trusted_types = "PGNet LoadSaliencyMask"
    predictor_class = SaliencyPredictor
    output_folders = (PICTURES, SALIENCY_MAPS)
    review_class = SaliencyReview
    reads_scenes, headline = False, ""
    example_size = Task.example_size
