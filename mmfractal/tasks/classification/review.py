"""The review of a classifier."""

from typing import Any

from mmfractal.engine.review import Review, SampleReview


class ClassReview(Review):
    """The worst images are the wrong ones whose true class is furthest behind the chosen one."""

    unit, legend = "images", "Each is shown as the model got it."

    def judge(self, sample: Any) -> SampleReview | None:
        keys = ("gt_label", "pred_label", "pred_score")
        if not all(hasattr(sample, key) for key in keys):
            return None
        if len(sample.gt_label) != 1 or len(sample.pred_label) != 1:  # several labels an image
            return None
        truth, said = int(sample.gt_label), int(sample.pred_label)
        if not 0 <= truth < len(sample.pred_score):
            return None
        own, best = sample.pred_score[[truth, said]].tolist()

        def caption() -> str:
            return f"{self.name(truth)} ({own:.0%}) taken for {self.name(said)} ({best:.0%})"

        return SampleReview({(truth, said): 1}, best - own, caption, list)
