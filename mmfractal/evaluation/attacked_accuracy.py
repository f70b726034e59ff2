"""Top-1 under the attack that ``TradesClassifier`` runs in evaluation."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import BaseMetric

from mmfractal.errors import UserError
from mmfractal.registry import METRICS


@METRICS.register_module()
class AttackedAccuracy(BaseMetric):
    default_prefix = "pgd"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        if not all("attacked_label" in sample for sample in data_samples):
            raise UserError("AttackedAccuracy needs a TradesClassifier with test_steps above 0.")
        self.results += [bool(s["attacked_label"] == s["gt_label"]) for s in data_samples]

    def compute_metrics(self, results: list[bool]) -> dict[str, float]:
        return {"top1": 100 * sum(results) / len(results)}
