"""Scores of the changed class, from one confusion matrix over a whole split."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.evaluator import BaseMetric

from mmfractal.errors import UserError
from mmfractal.registry import METRICS


def change_scores(tn: int, fp: int, fn: int, tp: int) -> dict[str, float]:
    """In percent. A score whose denominator is empty is 0."""
    fractions = {
        "IoU": (tp, tp + fp + fn),
        "precision": (tp, tp + fp),
        "recall": (tp, tp + fn),
        "F1": (2 * tp, 2 * tp + fp + fn),
        "kappa": (2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)),
    }
    return {name: 100 * part / whole if whole else 0.0 for name, (part, whole) in fractions.items()}


@METRICS.register_module()
class ChangeMetric(BaseMetric):
    """Gives ``<split>/IoU``, ``precision``, ``recall``, ``F1`` and ``kappa``.

    The split is the data set's, whichever loop reads it, so a score on test data cannot pass
    for one on validation data. Ignored pixels do not count.
    """

    default_prefix = "change"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        if self.prefix == self.default_prefix:
            self.prefix: str = (self.dataset_meta or {}).get("split", self.prefix)
        # One entry per pair, so that MMEngine drops those repeated to even out the processes.
        for sample in data_samples:
            predicted, truth = sample["pred_sem_seg"]["data"], sample["gt_sem_seg"]["data"]
            if predicted.shape != truth.shape:
                raise UserError(
                    f"The test pipeline resized the mask of {sample.get('img_path')}. Pairs are "
                    f"scored at their own size: remove that step."
                )
            cells = (2 * truth.to(predicted.device) + predicted).flatten().long()
            self.results.append(torch.bincount(cells, minlength=4)[:4].tolist())

    def compute_metrics(self, results: list[list[int]]) -> dict[str, float]:
        return change_scores(*(sum(counts[cell] for counts in results) for cell in range(4)))
