"""The review of a detector, by its boxes."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from mmfractal.data.checks import dataset_parts
from mmfractal.engine.review import NOTHING, Findings, Review, SampleReview
from mmfractal.engine.review_files import label_font
from mmfractal.tasks.drawing import FALSE_ALARM, HIT, MISS

_LEAST_OVERLAP = 0.5
_LEAST_SCORE = 0.3  # of the boxes that predict reports by default
_SCORE_LEVELS = 1000
_RECALLS = np.linspace(0, 1, 101)


class BoxReview(Review):
    """The worst images have the most missed objects and false alarms.

    ``AP50`` is COCO's, but with the scores rounded, so that no box needs to be kept.
    """

    unit = "objects"
    legend = (
        "Each shows the true boxes and the predicted ones: "
        "hits white, misses blue, false alarms orange."
    )

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        # The pipeline may have resized a sample's own boxes, or loaded none.
        self._places = {
            part.get_data_info(index).get("img_path"): (part, index)
            for part in dataset_parts(dataset)
            for index in range(len(part))
        }

    def judge(self, sample: Any) -> SampleReview | None:
        found: Any = getattr(sample, "pred_instances", ())
        keys = ("bboxes", "labels", "scores")
        if not all(key in found for key in keys) or found.bboxes.shape[1:] != (4,):
            return None
        if not (path := sample.get("img_path")) or path not in self._places:
            return None
        part, index = self._places[path]
        objects = [o for o in part.get_data_info(index).get("instances", ()) if "bbox" in o]
        true_boxes = np.array([o["bbox"] for o in objects], float).reshape(-1, 4)
        truth = np.array([o["bbox_label"] for o in objects], int)
        is_crowd = np.array([o.get("ignore_flag", 0) for o in objects], bool)
        order = found.scores.argsort(descending=True, stable=True)
        boxes, said, scores = (found[key][order].cpu().double().numpy() for key in keys)
        said = said.astype(int)

        overlaps = _overlaps(boxes, true_boxes, is_crowd)
        own_class = overlaps * (said[:, None] == truth)
        partners = _matched(own_class * ~is_crowd)
        is_hit = partners != NOTHING
        # As in COCO, a box on a crowd of its class is neither right nor wrong.
        counts = is_hit | ~(own_class[:, is_crowd] >= _LEAST_OVERLAP).any(1)
        levels = np.round(scores * _SCORE_LEVELS)
        entries = (column[counts].tolist() for column in (said, levels, is_hit))
        self.findings.counts.update(zip(*entries, strict=True))

        is_sure = counts & (scores >= _LEAST_SCORE)
        hits, wrong = is_sure & is_hit, is_sure & ~is_hit
        is_missed = ~is_crowd
        is_missed[partners[hits]] = False
        mistaken = _matched(overlaps[wrong] * is_missed)
        unseen = np.setdiff1d(np.flatnonzero(is_missed), mistaken)
        confusion = Counter((label, label) for label in said[hits].tolist())
        taken_for = np.append(truth, NOTHING)[mistaken].tolist()
        confusion.update(zip(taken_for, said[wrong].tolist(), strict=True))
        confusion.update((label, NOTHING) for label in truth[unseen].tolist())
        misses, alarms = int(is_missed.sum()), int(wrong.sum())

        def draw(panels: list[np.ndarray]) -> list[np.ndarray]:
            factors = np.tile(np.divide(panels[0].shape[1::-1], sample.ori_shape[1::-1]), 2)
            actual = [
                (true_boxes[n] * factors, self.name(truth[n]), MISS if is_missed[n] else HIT)
                for n in np.flatnonzero(~is_crowd)
            ]
            names = [f"{self.name(k)} {score:.0%}" for k, score in zip(said, scores, strict=True)]
            predicted = [
                (boxes[n] * factors, names[n], HIT if is_hit[n] else FALSE_ALARM)
                for n in np.flatnonzero(is_sure)[::-1]
            ]
            return [_draw_boxes(panels[0], entries) for entries in (actual, predicted)]

        caption = f"Objects found: {hits.sum()}, missed: {misses}. False alarms: {alarms}"
        return SampleReview(confusion, misses + alarms, lambda: caption, draw)

    def more_scores(self, findings: Findings) -> dict[str, dict[int, float]]:
        objects = Counter[int]()
        for (truth, _), count in findings.confusion.items():
            objects[truth] += count
        levels: dict[int, dict[float, list[int]]] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
        for (label, level, is_hit), count in findings.counts.items():
            levels[label][level][is_hit] += count
        return {"AP50": {k: _average_precision(levels[k], count) for k, count in objects.items()}}


def _overlaps(boxes: np.ndarray, true_boxes: np.ndarray, is_crowd: np.ndarray) -> np.ndarray:
    """(n, 4) and (m, 4) corners -> (n, m): the IoU, or the share of a box that is in a crowd."""
    from pycocotools.mask import iou

    if not (len(boxes) and len(true_boxes)):
        return np.zeros((len(boxes), len(true_boxes)))
    one, other = (np.hstack([b[:, :2], b[:, 2:] - b[:, :2]]) for b in (boxes, true_boxes))
    return iou(one, other, is_crowd.astype(np.uint8))


def _matched(overlaps: np.ndarray) -> np.ndarray:
    """(n, m), the surest box first -> (n,): the object that each takes, or ``NOTHING``."""
    overlaps, partners = overlaps.copy(), np.full(len(overlaps), NOTHING)
    for box in np.flatnonzero((overlaps >= _LEAST_OVERLAP).any(1)):
        if overlaps[box, best := overlaps[box].argmax()] >= _LEAST_OVERLAP:
            partners[box], overlaps[:, best] = best, 0
    return partners


def _average_precision(levels: dict[float, list[int]], objects: int) -> float:
    """From the false alarms and the hits at each score."""
    ranked = [levels[level] for level in sorted(levels, reverse=True)]
    alarms, hits = np.reshape(ranked, (-1, 2)).cumsum(0).T
    precision = np.maximum.accumulate((hits / (hits + alarms))[::-1])[::-1]
    return float(np.append(precision, 0)[np.searchsorted(hits / objects, _RECALLS)].mean())


def _draw_boxes(image: np.ndarray, entries: list[tuple[np.ndarray, str, Any]]) -> np.ndarray:
    picture, font = Image.fromarray(image // 4 * 3), label_font()
    pen = ImageDraw.Draw(picture)
    for corners, name, colour in entries:
        (left, top), (right, bottom) = np.sort(np.nan_to_num(corners).reshape(2, 2), 0).tolist()
        pen.rectangle((left, top, right, bottom), outline=colour, width=2)
        pen.text((left + 3, top + 1), name, colour, font, stroke_width=1, stroke_fill="black")
    return np.asarray(picture)
