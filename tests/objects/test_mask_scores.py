"""Mask AP, where only some objects have a mask."""

import numpy as np
import pytest
import torch

import mmfractal.tasks  # noqa: F401
from mmfractal.io.annotations import Annotations
from mmfractal.io.annotations.objects import LabelledImage, LabelledObject
from mmfractal.registry import METRICS

BOXES = [(0, 0, 20, 20), (30, 0, 50, 20)]


@pytest.mark.parametrize("found", [2, 1])
def test_a_mask_is_not_scored_against_a_box(found):
    """Both objects are Ls, and only the first is outlined. Its box alone tells of the second."""
    outlined = LabelledObject("a", BOXES[0], [[0, 0, 4, 0, 4, 16, 20, 16, 20, 20, 0, 20]], 144)
    image = LabelledImage("a.png", 24, 56, [outlined, LabelledObject("a", BOXES[1], area=400)], 1)
    metric = METRICS.build({"type": "mmfractal.CocoMetric", "metric": ["bbox", "segm"]})
    metric.dataset_meta = {"classes": ["a"]}
    metric.score_against(Annotations(["a"], [image]))
    masks = np.zeros((2, 24, 56), bool)
    for mask, (left, _, right, _) in zip(masks, BOXES, strict=True):
        mask[:20, left : left + 4] = mask[16:20, left:right] = True
    instances = {
        "bboxes": torch.tensor(BOXES).float(),
        "scores": torch.tensor([0.8, 0.9]),
        "labels": torch.zeros(2, dtype=torch.long),
        "masks": torch.from_numpy(masks),
    }
    sample = {"img_id": 1, "ori_shape": (24, 56)}
    metric.process(
        None, [sample | {"pred_instances": {k: v[:found] for k, v in instances.items()}}]
    )
    scores = metric.compute_metrics(metric.results)
    assert scores["segm_mAP"] == 1
    assert scores["bbox_mAP"] == pytest.approx(found / 2, abs=0.01)  # the box still counts
