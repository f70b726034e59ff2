"""Scoring a model one sample at a time, on pixels that a study may have changed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch

from mmfractal.data.checks import check_sample
from mmfractal.data.loading import quietly
from mmfractal.errors import UserError, build_errors
from mmfractal.io.images import load_image
from mmfractal.registry import DATASETS, METRICS

Info = dict[str, Any]


class DenseScorer(ABC):
    """For one model. Its scores are those of the registered ``metric``, as ``test`` gives them."""

    metric: str
    #: How many images ``load`` gives.
    dates = 1
    #: The shifted data sets that exist for the task.
    shifts: Sequence[str] = ()

    def __init__(self, name: str, model: Any) -> None:
        self.name, self.model, self.layout = name, model, model.cfg.get("test_data") or {}
        #: For data without splits. With digests, all is read, and what was trained on is dropped.
        self.hold_out_by = "nothing" if model.trained_on else "files"
        self.classes = list(model.dataset_meta.get("classes") or ())
        if not self.classes:
            raise UserError(f"{name} does not name its classes, so they cannot meet the data's.")

    @abstractmethod
    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        """Of the test split under ``root``. Each has an ``img_path``."""

    def check(self, info: Info) -> None:
        check_sample(info, len(self.classes))

    @staticmethod
    def load(info: Info) -> tuple[list[np.ndarray], Any]:
        """uint8 RGB images, one for each date, and the truth."""
        return [mmcv.bgr2rgb(load_image(info["img_path"], info.get("image_range")))], None

    @abstractmethod
    def result(self, images: list[np.ndarray], truth: Any, info: Info) -> dict[str, Any]:
        """The prediction and the truth, as the data sample that the metric reads."""

    def observe(self, images: list[np.ndarray], truth: Any, info: Info) -> list[Any]:
        """What one sample adds to the total, with ``+``."""
        metric = self.build_metric()
        metric.process(None, [self.result(images, truth, info)])
        return metric.results

    def score(self, total: list[Any], samples: Sequence[Info]) -> dict[str, float]:
        """In percent."""
        with quietly():
            return self.build_metric().compute_metrics(total)

    def build_metric(self, **options: Any) -> Any:
        with quietly():
            metric = METRICS.build({"type": self.metric, **options})
        metric.dataset_meta = {"classes": self.classes}
        return metric

    def infos(self, kind: str, root: Path, keys: Sequence[str], **options: Any) -> list[Info]:
        """The samples of the data set ``kind``, with those ``keys`` of the model's own layout."""
        stored = {key: self.layout[key] for key in keys if key in self.layout}
        with build_errors("data set"):
            dataset = DATASETS.build({"type": kind, "data_root": str(root), **stored, **options})
        return [dataset.get_data_info(index) for index in range(len(dataset))]


def class_map_result(predicted: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Two (H, W) maps, as MMSegmentation's metrics read them."""
    maps = {"pred_sem_seg": predicted, "gt_sem_seg": truth}
    return {name: {"data": torch.from_numpy(labels).long()[None]} for name, labels in maps.items()}
