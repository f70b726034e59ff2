"""What a test learns beyond its metrics: the classes that are confused, and the worst cases."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mmfractal.io.pictures import viewable
from mmfractal.io.rasters import ArrayRaster

WORST_CASES = 12
PANEL_SIDE = 320
_GAP = ((0, 0), (0, 3), (0, 0))
#: The label of no class: the truth of a false alarm, and the prediction of a missed object.
NOTHING = -1


class SampleReview(NamedTuple):
    """On one sample. The two functions are called only for one of the worst so far."""

    #: How often each (truth, prediction) occurs in it.
    confusion: dict[tuple[int, int], int]
    #: 0 if it is right, and the higher the worse.
    error: float
    caption: Callable[[], str]
    #: From the panels of its input, (h, w, 3) RGB, to those to show.
    draw: Callable[[list[np.ndarray]], list[np.ndarray]]


class Case(NamedTuple):
    error: float
    position: int
    file: str
    caption: str
    picture: np.ndarray

    def order(self) -> tuple[float, int]:
        return -self.error, self.position


@dataclass
class Findings:
    """One rank's share. Its size depends on the classes that occur, not on the samples."""

    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)
    worst: list[Case] = field(default_factory=list)
    #: Whatever else a kind of review counts.
    counts: Counter[Any] = field(default_factory=Counter)
    #: False once a sample could not be judged. Findings on the rest would mislead.
    is_whole: bool = True

    @classmethod
    def joined(cls, shares: Sequence["Findings"]) -> "Findings":
        cases = sorted((case for share in shares for case in share.worst), key=Case.order)
        total = cls(worst=cases[:WORST_CASES], is_whole=all(share.is_whole for share in shares))
        for share in shares:
            total.confusion.update(share.confusion)
            total.counts.update(share.counts)
        return total


class Review(ABC):
    """Judges a test's samples one at a time."""

    #: What the confusion matrix counts, and what the pictures of a case show.
    unit = legend = ""
    #: Which of a class's scores are taken from the confusion matrix.
    scores: tuple[str, ...] = ("precision", "recall", "F1")

    def __init__(self, dataset: Any) -> None:
        self.classes = list(getattr(dataset, "metainfo", {}).get("classes") or ())
        self.findings = Findings()
        self._has_blue_first = not getattr(dataset, "reads_scenes", False)

    @abstractmethod
    def judge(self, sample: Any) -> SampleReview | None:
        """Of the model's output. None if that lacks the truth or the prediction."""

    def more_scores(self, findings: Findings) -> dict[str, dict[int, float]]:
        """Those that the confusion matrix does not give: by name and label, from 0 to 1."""
        return {}

    def dates(self, image: np.ndarray) -> list[np.ndarray]:
        """The model's (H, W, bands) input as images in RGB order."""
        return [image[..., ::-1] if self._has_blue_first else image]

    def name(self, label: int) -> str:
        if label == NOTHING:
            return "(nothing)"
        return str(self.classes[label] if label < len(self.classes) else label)

    def add(self, position: int, sample: Any, image: Any, given: Any) -> None:
        """``sample`` is the model's output for its (bands, H, W) ``image`` and ``given`` sample."""
        found = self.findings
        if not found.is_whole or (judged := self.judge(sample)) is None:
            found.is_whole = False
            return
        found.confusion.update(judged.confusion)
        if judged.error > (found.worst[-1].error if len(found.worst) == WORST_CASES else 0):
            panels = judged.draw(self._panels(image, given))
            picture = np.hstack([np.pad(panel, _GAP, constant_values=255) for panel in panels])
            file = str(sample.get("img_path") or f"sample {position}")
            if window := sample.get("window"):
                file += " from row {}, column {}".format(*window)
            found.worst.append(Case(judged.error, position, file, judged.caption(), picture))
            found.worst = sorted(found.worst, key=Case.order)[:WORST_CASES]

    def _panels(self, image: Any, given: Any) -> list[np.ndarray]:
        if not (isinstance(image, Tensor) and image.ndim == 3):
            image = torch.zeros(3, 1, 1)
        elif "ori_shape" in given and np.size(factors := given.get("scale_factor")) == 2:
            height, width = np.round(np.multiply(given.ori_shape[:2], factors[::-1])).astype(int)
            image = image[:, :height, :width]  # without the pipeline's padding
        dates = self.dates(image.permute(1, 2, 0).cpu().numpy())
        pictures = [Image.fromarray(viewable(ArrayRaster(date, "A sample"))) for date in dates]
        size = [max(side * PANEL_SIDE // max(pictures[0].size), 1) for side in pictures[0].size]
        return [np.asarray(picture.resize((size[0], size[1]))) for picture in pictures]
