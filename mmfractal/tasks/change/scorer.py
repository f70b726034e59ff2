"""Scoring a change detector on pairs that a study may have corrupted."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError
from mmfractal.tasks.dense_scorer import DenseScorer, Info, class_map_result
from mmfractal.tasks.scenes.imagery import OPTIONS
from mmfractal.tasks.scenes.options import SceneOptions

from .dataset import load_labelled_pair
from .predictor import ChangePredictor


class ChangeScorer(DenseScorer):
    metric = "mmfractal.ChangeMetric"
    dates = 2

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        keys = ("split", "ann_file", "names", "folders", "ignore_255", *OPTIONS)
        return self.infos("mmfractal.ChangeDataset", root, keys, hold_out_by=self.hold_out_by)

    def check(self, info: Info) -> None:
        self.load(info)

    @staticmethod
    def load(info: Info) -> tuple[list[np.ndarray], Any]:
        values, labels = load_labelled_pair(info)
        values = np.nan_to_num(values)  # those pixels are not scored
        if values.shape[2] != 6 or (values != values.round().clip(0, 255)).any():
            raise UserError(
                f"Corruptions are defined for 8-bit RGB, which {info['img_path']} is not."
            )
        return np.split(values.astype(np.uint8), 2, axis=2), labels

    def result(self, images: list[np.ndarray], truth: Any, info: Info) -> dict[str, Any]:
        # The data set has already applied the model's reading options.
        predictor = ChangePredictor(self.model, SceneOptions(bands=(), no_data=math.nan))
        return class_map_result(predictor.in_array(images), truth)
