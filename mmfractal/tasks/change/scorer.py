"""Scoring a change detector, in a sweep or a robustness study."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dataset import pseudo_collate

from mmfractal.io.folders import subfolders
from mmfractal.tasks.dense_scorer import DenseScorer, Info
from mmfractal.tasks.scenes import windows
from mmfractal.tasks.scenes.imagery import OPTIONS
from mmfractal.tasks.scenes.options import SceneOptions
from mmfractal.tasks.segmentation.scorer import LandCoverScorer

from .layouts import CHANGE_NAMES
from .predictor import ChangePredictor


class ChangeScorer(LandCoverScorer):
    """The model itself cuts a pair, or a window of one, into blended tiles."""

    metric, columns = "mmfractal.ChangeMetric", ("F1", "IoU")
    dates = 2

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        config = self.test_config(data := {**self.layout, "data_root": str(root)})
        if "scenes" in config.imagery or windows.wants_windows(config, data, CHANGE_NAMES):
            is_oscd = root.is_dir() and any(
                f.lower().endswith("- images") for f in subfolders(root)
            )
            kind = "mmfractal.OSCD" if is_oscd else "mmfractal.ChangeScenes"
            return self.windows(kind, root, ("ignore_255", *OPTIONS))
        keys = ("ann_file", "names", "folders", "ignore_255", *OPTIONS)
        options = {"split": self.layout.get("split", "test"), "hold_out_by": self.hold_out_by}
        return self.infos("mmfractal.ChangeDataset", root, keys, **options)

    def prepare(self, samples: Sequence[Info]) -> None:
        ChangePredictor(self.model, SceneOptions())  # refuses a pipeline that changes the pixels
        super().prepare(samples)

    def own_size(self, samples: Sequence[Info]) -> int:
        return self.model.tiling().tile

    def at_size(
        self, samples: Sequence[Info], size: int, scale: float
    ) -> tuple[DenseScorer, Sequence[Info]]:
        scorer, samples = super().at_size(samples, size, scale)
        if size != self.own_size(samples):  # which may have an overlap of its own
            scorer.model = copy.copy(self.model)
            scorer.model.test_cfg = {"tile": size}
        return scorer, samples

    def cut(self, samples: Sequence[Info], side: int) -> Sequence[Info]:
        """Windows stay those of ``test``, unless a tile would not fit."""
        if "window" not in samples[0]:
            return samples
        own = samples[0]["dataset"].window
        return super().cut(samples, max(side, own))

    def batch_of(self, values: np.ndarray) -> dict[str, Any]:
        from .transforms import PackPair

        return pseudo_collate([PackPair()({"img": values, "img_shape": values.shape[:2]})])
