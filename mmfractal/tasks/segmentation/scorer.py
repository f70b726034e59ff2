"""Scoring a segmentor on images that a study may have corrupted."""

from pathlib import Path
from typing import Any

import mmcv
import numpy as np

from mmfractal.data.mask_labels import load_labels
from mmfractal.errors import UserError
from mmfractal.tasks.dense_scorer import DenseScorer, Info, class_map_result

from .predictor import ClassMapPredictor

_VALUE_KEYS = ("mask_values", "ignore_values")


class ClassMapScorer(DenseScorer):
    metric = "mmseg.IoUMetric"

    def __init__(self, name: str, model: Any) -> None:
        super().__init__(name, model)
        self.predictor = ClassMapPredictor(model, None, 0.0, False)

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        if "scenes" in (self.model.cfg.get("imagery") or {}):
            raise UserError(f"{self.name} reads scenes by window, so only `test` can score it.")
        stated = {**self.model.dataset_meta, **self.layout}
        if "legend" in self.layout:  # the recipe's
            keys = ("split", "layout", "legend", "metainfo", "reduce_zero_label", *_VALUE_KEYS)
            return self.infos(
                "mmfractal.SegmentationExport", root, keys, hold_out_by=self.hold_out_by
            )
        palette = stated.get("palette") or ()
        palette = palette if len(palette) == len(self.classes) else None
        infos = self.infos(
            "mmfractal.SegmentationFolder",
            root,
            ("data_prefix", "ann_file", *_VALUE_KEYS),
            metainfo={"classes": self.classes, "palette": palette},
            reduce_zero_label=bool(stated.get("reduce_zero_label")),
        )
        # A model of some of a data set's classes, or of all in another order, has a label_map.
        return [
            info | {"label_map": info["label_map"] or stated.get("label_map")} for info in infos
        ]

    @staticmethod
    def load(info: Info) -> tuple[list[np.ndarray], Any]:
        return DenseScorer.load(info)[0], load_labels(info)

    def result(self, images: list[np.ndarray], truth: Any, info: Info) -> dict[str, Any]:
        return class_map_result(self.predictor.run_on(mmcv.rgb2bgr(images[0])), truth)
