"""The reviews of models that label each pixel."""

from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from torch import Tensor

from mmfractal.engine.review import Review, SampleReview
from mmfractal.io.class_maps import IGNORED
from mmfractal.tasks.drawing import error_map


class PixelReview(Review):
    """The worst images have the largest share of wrong pixels."""

    unit, legend = "pixels", "Each shows the image, its true classes and the predicted ones."
    scores = (*Review.scores, "IoU")

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset)
        own = getattr(dataset, "metainfo", {}).get("palette")
        is_usable = isinstance(own, list | tuple) and len(own) >= max(len(self.classes), 1)
        colours = own if is_usable else colormaps["tab20"](np.arange(20), bytes=True)[:, :3]
        self._palette = np.array(colours, np.uint8)

    def predicted(self, sample: Any) -> Tensor | None:
        """(1, H, W) labels."""
        return sample.pred_sem_seg.data if hasattr(sample, "pred_sem_seg") else None

    def judge(self, sample: Any) -> SampleReview | None:
        if not hasattr(sample, "gt_sem_seg") or (said := self.predicted(sample)) is None:
            return None
        truth = sample.gt_sem_seg.data.to(said.device)
        if truth.shape != said.shape:
            return None
        confusion = _pixel_confusion(truth, said)
        wrong = {pair: count for pair, count in confusion.items() if pair[0] != pair[1]}
        error = sum(wrong.values()) / max(sum(confusion.values()), 1)

        def caption() -> str:
            actual, other = map(self.name, max(wrong, key=wrong.__getitem__))
            return f"{error:.1%} of its pixels are wrong, most often {actual} taken for {other}"

        def draw(panels: list[np.ndarray]) -> list[np.ndarray]:
            maps = (_resized(labels[0], panels[-1].shape) for labels in (truth, said))
            return [*panels, *self.draw_maps(panels[-1], *maps)]

        return SampleReview(confusion, error, caption, draw)

    def draw_maps(self, image: np.ndarray, truth: np.ndarray, said: np.ndarray) -> list[np.ndarray]:
        """RGB (h, w, 3) and two (h, w) label maps -> the panels after the image."""
        colours = (self._palette[labels % len(self._palette)] for labels in (truth, said))
        counts = (truth != IGNORED)[..., None]
        return [image // 4 + tint // 4 * 3 * counts for tint in colours]


class ErrorMapReview(PixelReview):
    def draw_maps(self, image: np.ndarray, truth: np.ndarray, said: np.ndarray) -> list[np.ndarray]:
        return [error_map(image, said, truth)]


def _pixel_confusion(truth: Tensor, said: Tensor) -> dict[tuple[int, int], int]:
    counted = (truth != IGNORED) & (truth >= 0)
    width = int(said.max()) + 1
    counts = torch.bincount(truth[counted].long() * width + said[counted].long())
    cells = counts.nonzero()[:, 0]
    pairs = zip(cells.tolist(), counts[cells].tolist(), strict=True)
    return {divmod(cell, width): count for cell, count in pairs}


def _resized(labels: Tensor, shape: tuple[int, ...]) -> np.ndarray:
    """(H, W) -> (h, w), by the nearest pixel."""
    rows, columns = (
        (2 * torch.arange(new, device=labels.device) + 1) * old // (2 * new)
        for old, new in zip(labels.shape, shape, strict=False)
    )
    return labels[rows[:, None], columns].long().cpu().numpy()
