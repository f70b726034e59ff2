"""COCO's scores, against the annotations as the data set has put them in order."""

import logging
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from mmdet import evaluation
from mmengine.logging import print_log
from mmengine.registry import DATASETS

from mmfractal.compat.coco_files import indexed
from mmfractal.io.annotations import Annotations, coco
from mmfractal.registry import METRICS

from .limits import USUAL_LIMIT, counting

_ITEMS = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")


@METRICS.register_module()
class CocoMetric(evaluation.CocoMetric):
    """MMDetection's, whose own reading of the file would keep what training mends or drops.

    Args:
        dataset: the config of a ``mmfractal.CocoDataset`` or ``ObjectDataset``, in place of
            ``ann_file``. Only the images that were predicted are scored.

    COCO counts only an image's best 100 objects. Where the truth has more, all count.
    """

    metrics: list[str]

    def __init__(self, dataset: Mapping[str, Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._ranks: np.ndarray | None = None
        self._most_objects = 0
        self._without_mask: list[dict[str, Any]] = []
        if dataset:
            self.score_against(DATASETS.build({**dataset, "lazy_init": True}).annotations())

    def score_against(self, truth: Annotations) -> None:
        """``truth`` lists the model's classes in the order of its labels."""
        if "segm" in self.metrics and {bool(each.mask) for each in truth.objects()} == {False}:
            self.metrics = [name for name in self.metrics if name != "segm"] or ["bbox"]
            message = "The objects to score have no masks, so only their boxes are scored."
            print_log(message, logger="current", level=logging.WARNING)
        self._most_objects = max((len(image.objects) for image in truth.images), default=0)
        content = coco.content_of(truth)
        self._without_mask = []
        if "segm" in self.metrics:
            for entry, found in zip(content["annotations"], truth.objects(), strict=True):
                entry[coco.MASK_KEY] = found.outline
                self._without_mask += [] if found.mask or found.is_crowd else [entry]
        self._coco_api = indexed(content)
        # pycocotools sorts the ids, and MMDetection reads its scores in the order of cat_ids.
        ids = [category["id"] for category in content["categories"]]
        self.cat_ids, self._ranks = sorted(ids), np.argsort(np.argsort(ids))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        if (ranks := self._ranks) is not None:
            self.img_ids = [found["img_id"] for _, found in results]
            results = [(gt, found | {"labels": ranks[found["labels"]]}) for gt, found in results]
        most_found = max((len(found["labels"]) for _, found in results), default=0)
        is_crowded = self._most_objects > USUAL_LIMIT and most_found > USUAL_LIMIT
        with counting(most_found) if is_crowded else nullcontext():
            scores = self._scores(results)
        if scores or self.format_only:
            return scores
        # Without a prediction MMDetection gives no scores, and the log repeats the last ones.
        kinds = [kind for kind in self.metrics if kind in ("bbox", "segm")]
        return {f"{kind}_{item}": 0.0 for kind in kinds for item in self.metric_items or _ITEMS}

    def _scores(self, results: list[Any]) -> dict[str, float]:
        """Among masks, an object that has only a box is a crowd: neither a hit nor a miss."""
        if not self._without_mask:
            return super().compute_metrics(results)
        kinds, scores = self.metrics, dict[str, float]()
        try:
            for kind in kinds:
                self.metrics = [kind]
                for entry in self._without_mask:
                    entry["iscrowd"] = int(kind == "segm")
                scores |= super().compute_metrics(results)
        finally:
            self.metrics = kinds
        return scores
