"""A detector in a sweep or a robustness study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np

from mmfractal.data.loading import quietly
from mmfractal.errors import build_errors
from mmfractal.io.annotations import Annotations, fitting_layouts
from mmfractal.io.tree import Tree
from mmfractal.registry import DATASETS
from mmfractal.tasks.dense_scorer import DenseScorer, Info

from .limits import fit_object_limits

_SCORES = {"AP": "mAP", "AP50": "mAP_50", "APs": "mAP_s", "APm": "mAP_m", "APl": "mAP_l"}


class BoxScorer(DenseScorer):
    metric, columns = "mmfractal.CocoMetric", ("AP", "AP50")
    shifts = ("coco-o", "coco-dc")

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        options = {"data_root": str(root), "split": "test", "metainfo": {"classes": self.classes}}
        options |= {"hold_out_by": self.hold_out_by}
        options |= {} if is_shifted else self._own_layout(root)
        with build_errors("data set"):
            dataset = DATASETS.build(
                {"type": "mmfractal.ObjectDataset", "test_mode": True, "lazy_init": True, **options}
            )
            truth = dataset.checked_annotations()
        shared = {"classes": truth.classes}
        return [
            {"img_path": i.path, "height": i.height, "width": i.width, "truth": i, **shared}
            for i in truth.images
        ]

    def prepare(self, samples: Sequence[Info]) -> None:
        most = max(len(info["truth"].objects) for info in samples)
        fit_object_limits(self.model.cfg, self.model, most)

    def _own_layout(self, root: Path) -> dict[str, Any]:
        """How the model's own test split was found, if ``root`` has the same."""
        own = self.layout
        if own.get("ann_file") and (root / own["ann_file"]).is_file():
            folder = own.get("data_prefix", {}).get("img", "")
            return {"ann_file": own["ann_file"], "data_prefix": {"img": folder}}
        name = own.get("layout")
        is_there = name and root.is_dir() and name in fitting_layouts(Tree(root), name)
        return {"layout": name} if is_there else {}

    def result(self, images: list[np.ndarray], truth: Any, info: Info) -> dict[str, Any]:
        found = self.predictor.run_on(mmcv.rgb2bgr(images[0]))
        boxes, scores = found.bboxes.float(), found.scores.float()  # also under --amp
        return {
            "pred_instances": {"bboxes": boxes, "scores": scores, "labels": found.labels},
            "img_id": info["truth"].id,
            "ori_shape": images[0].shape[:2],
            "instances": (),  # the truth comes with the scoring
        }

    def score(self, total: list[Any], samples: Sequence[Info]) -> dict[str, float]:
        metric = self.build_metric()
        with quietly():
            metric.score_against(Annotations(samples[0]["classes"], [s["truth"] for s in samples]))
            found = metric.compute_metrics(total)
        scores = {name: found.get(f"bbox_{key}", 0.0) for name, key in _SCORES.items()}
        # -1 stands for a size of which there is no object.
        return {name: 100 * score for name, score in scores.items() if score >= 0}
