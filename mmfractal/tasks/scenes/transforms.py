"""Pipeline steps for the windows of scenes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform

from mmfractal.io.class_maps import IGNORED
from mmfractal.registry import TRANSFORMS

from .labelled import Window


@TRANSFORMS.register_module()
class LoadWindow(BaseTransform):
    """Loads float32 (h, w, dates * bands) in the files' order, NaN for no data, and the labels."""

    reads_scenes = True

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image, labels = results["scene"].read(Window(*results["window"]), results["label_of"])
        if (size := results.get("pad_to", labels.shape)) != labels.shape:
            padding = [(0, wanted - own) for wanted, own in zip(size, labels.shape, strict=True)]
            image = np.pad(image, [*padding, (0, 0)], constant_values=np.nan)
            labels = np.pad(labels, padding, constant_values=IGNORED)
        shapes = dict.fromkeys(("img_shape", "ori_shape"), labels.shape)
        return results | shapes | {"img": image, "gt_seg_map": labels, "seg_fields": ["gt_seg_map"]}


@TRANSFORMS.register_module()
class RandomQuarterTurn(BaseTransform):
    """Turns the image and its mask by one of ``turns`` times 90 degrees."""

    def __init__(self, turns: Sequence[int] = (0, 1, 2, 3)) -> None:
        self.turns = list(turns)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        turns = np.random.choice(self.turns)
        for key in ("img", *results["seg_fields"]):
            results[key] = np.rot90(results[key], turns)
        results["img_shape"] = results["img"].shape[:2]
        return results
