"""Salient-object data: images with masks of two classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform

from mmfractal.data.checks import check_size
from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.io.images import load_image
from mmfractal.registry import DATASETS, TRANSFORMS
from mmfractal.tasks.segmentation.folder import SegmentationFolder


@DATASETS.register_module()
class SaliencyDataset(SegmentationFolder):
    """HRSOD, ECSSD, DUTS and their like: a folder of images and one of masks, matched by stem."""

    METAINFO: Any = {  # noqa: RUF012
        "classes": ("background", "salient"),
        "palette": [[0, 0, 0], [255, 64, 0]],
    }

    def check_sample(self, sample: Mapping[str, Any]) -> set[int]:
        mask = load_binary_mask(sample["seg_map_path"])
        check_size(sample["img_path"], mask.shape, f"its mask {sample['seg_map_path']}")
        return {int(mask.min()), int(mask.max())}

    def read_sample(self, sample: Mapping[str, Any]) -> tuple[list[np.ndarray], np.ndarray]:
        image = load_image(sample["img_path"], sample.get("image_range"))
        return [image[..., ::-1]], load_binary_mask(sample["seg_map_path"])


@TRANSFORMS.register_module()
class LoadSaliencyMask(BaseTransform):
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results["gt_seg_map"] = load_binary_mask(results["seg_map_path"])
        results["seg_fields"].append("gt_seg_map")
        return results


@TRANSFORMS.register_module()
class RandomTrim(BaseTransform):
    """Cuts up to ``share`` of each axis off the image and its mask, from both ends together."""

    def __init__(self, share: float = 0.125) -> None:
        self.share = share

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        window = []
        for side in results["img"].shape[:2]:
            cut = np.random.randint(int(side * self.share) + 1)
            start = np.random.randint(cut + 1)
            window.append(slice(start, start + side - cut))
        for key in ("img", *results["seg_fields"]):
            results[key] = results[key][tuple(window)]
        results["img_shape"] = results["img"].shape[:2]
        return results
