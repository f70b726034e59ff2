"""A model of salient objects in a sweep or a robustness study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch

from mmfractal.data.checks import check_size
from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.tasks.dense_scorer import DenseScorer, Info


class SaliencyScorer(DenseScorer):
    metric, columns = "mmfractal.SaliencyMetric", ("maxF", "BDE")

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        return self.infos("mmfractal.SaliencyDataset", root, ("data_prefix", "ann_file"))

    def check(self, info: Info) -> None:
        mask = info["seg_map_path"]
        check_size(info["img_path"], load_binary_mask(mask).shape, f"its mask {mask}")

    @staticmethod
    def load(info: Info) -> tuple[list[np.ndarray], Any]:
        return DenseScorer.load(info)[0], load_binary_mask(info["seg_map_path"])

    def result(self, images: list[np.ndarray], truth: Any, info: Info) -> dict[str, Any]:
        batch = self.predictor.batch_of(mmcv.rgb2bgr(images[0]))
        logits, truth = self.checked_output(batch).seg_logits.data, torch.from_numpy(truth)
        return {"seg_logits": {"data": logits}, "gt_sem_seg": {"data": truth[None]}}

    def score(self, total: list[Any], samples: Sequence[Info]) -> dict[str, float]:
        found = super().score(total, samples)
        return found | {"maxF": 100 * found["maxF"]}
