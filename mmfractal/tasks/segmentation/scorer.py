"""Scoring a segmentor of photos or of scenes, in a sweep or a robustness study."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config

from mmfractal.data.mask_labels import load_labels
from mmfractal.errors import UserError
from mmfractal.tasks.dense_scorer import DenseScorer, Info, class_map_result, infos_of
from mmfractal.tasks.scenes.imagery import follow_imagery
from mmfractal.tasks.scenes.statistics import CELL
from mmfractal.tasks.scenes.tiling import Tiling
from mmfractal.tasks.scenes.windows import spread_settings
from mmfractal.utils.limits import MAX_DENSE_PIXELS

_VALUE_KEYS = ("mask_values", "ignore_values")


class ClassMapScorer(DenseScorer):
    metric, columns = "mmseg.IoUMetric", ("mIoU", "mAcc")

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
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


class LandCoverScorer(DenseScorer):
    """Each window of a scene is one tile. It is resampled by ``scale``, and its labels are not."""

    metric, columns, is_tiled = ClassMapScorer.metric, ClassMapScorer.columns, True
    scale = 1.0

    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        keys = ("legend", "reduce_zero_label", *_VALUE_KEYS)
        options = {"metainfo": {"classes": self.classes}, "window": self.own_size(())}
        return self.windows("mmfractal.LandCoverScenes", root, keys, **options)

    def windows(self, kind: str, root: Path, keys: Sequence[str], **options: Any) -> list[Info]:
        """As ``test`` reads them, so without the ground that the model was trained on."""
        keys = ("split", "ann_file", "names", "folders", "window", *keys)
        options |= {key: self.layout[key] for key in keys if key in self.layout}
        data = {"type": kind, "data_root": str(root), "split": "test", **options}
        config = self.test_config(data)
        spread_settings(config)
        return infos_of(config.test_dataloader.dataset)

    def test_config(self, data: dict[str, Any]) -> Config:
        config = Config({"test_dataloader": {"dataset": data}})
        follow_imagery(config, self.model.cfg)
        return config

    def prepare(self, samples: Sequence[Info]) -> None:
        dataset = samples[0]["dataset"]
        dataset.check_model(self.model, f"The images of {dataset.data_root}", [])

    def check(self, info: Info) -> None:
        info["dataset"].check_sample(info)

    def own_size(self, samples: Sequence[Info]) -> int:
        return self.layout.get("window") or self.model.cfg.imagery.get("tile", 1024)

    def at_size(
        self, samples: Sequence[Info], size: int, scale: float
    ) -> tuple[DenseScorer, Sequence[Info]]:
        Tiling(size, 0)  # refuses what `predict --tile` does
        scorer = copy.copy(self)
        scorer.scale = scale
        return scorer, self.cut(samples, round(size / scale))

    def cut(self, samples: Sequence[Info], side: int) -> Sequence[Info]:
        if side < CELL:
            raise UserError(f"A tile would cover fewer than {CELL} pixels a side of the scene.")
        windows = samples[0]["dataset"].cut_again(samples, side)
        if max(np.prod(info["window"][2:]) for info in windows) > MAX_DENSE_PIXELS:
            raise UserError(f"A tile would cover over {MAX_DENSE_PIXELS:,} pixels of the scene.")
        return windows

    @staticmethod
    def load(info: Info) -> tuple[list[np.ndarray], Any]:
        return info["dataset"].read_sample(info)

    def batch_of(self, values: np.ndarray) -> dict[str, Any]:
        return self.predictor.batch_of(values)

    def result(self, images: list[np.ndarray], truth: Any, info: Info) -> dict[str, Any]:
        values = np.concatenate(images, axis=2, dtype=np.float32)
        batch = self.batch_of(values if self.scale == 1 else _resampled(values, self.scale))
        batch["data_samples"][0].set_metainfo({"ori_shape": truth.shape})
        return class_map_result(
            self.checked_output(batch).pred_sem_seg.data[0].cpu().numpy(), truth
        )


def _resampled(values: np.ndarray, scale: float) -> np.ndarray:
    """(h, w, bands). NaN marks no data, and does not spread to the pixels around it."""
    size = [max(round(side * scale), 1) for side in values.shape[:2]]
    bands = torch.from_numpy(values).permute(2, 0, 1)
    parts = torch.stack([bands.nan_to_num(0.0), (~bands.isnan()).float()])
    sums, weights = F.interpolate(parts, size, mode="bilinear", antialias=True)
    return (sums / weights).permute(1, 2, 0).numpy()
