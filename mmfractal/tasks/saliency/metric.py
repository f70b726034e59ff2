"""maxF and the boundary displacement error of saliency maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from scipy.ndimage import distance_transform_edt

from mmfractal.registry import METRICS

_LEVELS = 256
_BETA_SQUARED = 0.3


def f_measures(saliency: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """uint8 and bool (H, W) -> (256,): the F-measure of ``saliency >= t`` for each t."""

    def reaching(values: np.ndarray) -> np.ndarray:
        return np.bincount(values.ravel(), minlength=_LEVELS)[::-1].cumsum()[::-1]

    hits, predicted = reaching(saliency[truth]), reaching(saliency)
    # (1 + b)PR / (bP + R), with the counts cancelled. Without a hit it is 0.
    return (1 + _BETA_SQUARED) * hits / np.maximum(_BETA_SQUARED * truth.sum() + predicted, 1)


def _boundary(mask: np.ndarray) -> np.ndarray:
    """Pixels of non-zero central difference; for a constant mask, the image's border."""
    padded = np.pad(mask, 1, mode="edge")
    edge = (padded[2:, 1:-1] != padded[:-2, 1:-1]) | (padded[1:-1, 2:] != padded[1:-1, :-2])
    if not edge.any():
        edge[[0, -1]] = edge[:, [0, -1]] = True
    return edge


def boundary_displacement(first: np.ndarray, second: np.ndarray) -> float:
    """Of two bool (H, W) masks: the mean distance in pixels to the other's boundary, both ways."""
    one, other = _boundary(first), _boundary(second)
    there, back = distance_transform_edt(~other)[one], distance_transform_edt(~one)[other]
    return float(there.mean() + back.mean()) / 2


def to_saliency_map(logits: Any) -> np.ndarray:
    """A (1, H, W) tensor -> uint8 (H, W), as it would be saved."""
    return (255 * logits[0].float().sigmoid()).round().byte().cpu().numpy()


@METRICS.register_module()
class SaliencyMetric(BaseMetric):
    """``maxF`` averages each threshold's F over the images, and then takes the best threshold.

    ``BDE`` thresholds at a half. Both are at the images' own sizes, and stretch no map's range.
    """

    default_prefix = "saliency"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            saliency = to_saliency_map(sample["seg_logits"]["data"])
            truth = sample["gt_sem_seg"]["data"][0].cpu().numpy() == 1
            displacement = boundary_displacement(saliency >= _LEVELS // 2, truth)
            self.results.append((f_measures(saliency, truth), displacement))

    def compute_metrics(self, results: list[tuple[np.ndarray, float]]) -> dict[str, float]:
        curves, displacements = zip(*results, strict=True)
        return {"maxF": float(np.mean(curves, axis=0).max()), "BDE": float(np.mean(displacements))}
