"""How many objects a detector reports, and COCO's scores count, in one image."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.logging import print_log

from mmfractal.utils.config_tree import dictionaries

USUAL_LIMIT = 100
#: Room for false objects among the true ones, and for a more crowded image.
_HEADROOM = 2


def fit_object_limits(config: Any, model: Any, most: int) -> None:
    """``most`` objects are in one image. A limit below the usual one is meant, and stays."""
    settings = config.model.get("test_cfg") or {}
    limit = object_limit(settings)
    if not (limit and limit >= USUAL_LIMIT and config.get("fit_object_limits", True)):
        return
    is_new_recipe = config.get("recipe") and config.get("train_cfg") and not config.get("resume")
    if most * (_HEADROOM if is_new_recipe else 1) <= limit:  # a paper's protocol stays if it can
        return
    for own in (settings, *(getattr(part, "test_cfg", None) for part in model.modules())):
        for rules in dictionaries(own):
            # Proposals have no threshold, and the next stage discards many of them.
            wanted = most * _HEADROOM * (1 if "score_thr" in rules else _HEADROOM)
            for key in ("max_per_img", "nms_pre"):
                if 0 < rules.get(key, 0) < wanted:
                    rules[key] = wanted
    print_log(
        f"An image has {most:,} objects, so the detector reports up to {most * _HEADROOM:,}, not "
        f"{limit}. fit_object_limits=False keeps the config's limits.",
        logger="current",
    )


def object_limit(test_cfg: Any) -> int | None:
    """That of the last stage. A detector without a threshold is bound by its queries instead."""
    limits = (rules.get("max_per_img") for rules in dictionaries(test_cfg) if "score_thr" in rules)
    return next(limits, None)


@contextmanager
def counting(limit: int) -> Iterator[None]:
    """Within this, MMDetection's COCO scores count that many objects of a class in an image."""
    from mmdet.evaluation.metrics import coco_metric

    usual: Any = coco_metric.COCOeval

    class Scorer(usual):
        def evaluate(self) -> None:
            self.params.maxDets = [USUAL_LIMIT, limit, limit]
            super().evaluate()

        def summarize(self) -> None:
            super().summarize()
            precision = self.eval["precision"][..., 0, -1]  # its own mAP is always of 100
            self.stats[0] = precision[precision > -1].mean() if (precision > -1).any() else -1

    coco_metric.COCOeval = Scorer
    try:
        yield
    finally:
        coco_metric.COCOeval = usual
