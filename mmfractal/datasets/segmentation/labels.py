"""From the numbers in a mask file to the labels that a model learns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mmcv import transforms

from mmfractal.errors import UserError, listing
from mmfractal.io.class_maps import IGNORED, load_class_map
from mmfractal.registry import TRANSFORMS


def load_labels(sample: Mapping[str, Any], class_count: int = IGNORED) -> np.ndarray:
    """uint8 (H, W) training labels of an MMSegmentation sample, 255 where ignored."""
    path = sample["seg_map_path"]
    stored = load_class_map(path)
    labels = stored
    if sample.get("reduce_zero_label"):
        labels = np.where((stored == 0) | (stored == IGNORED), IGNORED, stored - 1)
    renamed, renaming = labels.copy(), sample.get("label_map") or {}
    for old, new in renaming.items():
        renamed[labels == old] = new
    unknown = (renamed < 0) | ((renamed >= class_count) & (renamed != IGNORED))
    if unknown.any():
        first = int(bool(sample.get("reduce_zero_label")))
        known = [old + first for old, new in renaming.items() if 0 <= new < class_count]
        classes = listing(known, 20) or f"{first} to {class_count - 1 + first}"
        ignored = "" if IGNORED in known else f" ({IGNORED} is ignored)"
        raise UserError(
            f"The mask {path} holds {listing(np.unique(stored[unknown]))}, outside the classes "
            f"{classes}{ignored}. Correct the mask, or the data set's classes, mask_values or "
            f"reduce_zero_label."
        )
    return renamed.astype(np.uint8)


@TRANSFORMS.register_module()
class LoadClassMap(transforms.BaseTransform):
    """MMSegmentation's ``LoadAnnotations`` wraps 16-bit values and misreads grey palettes."""

    def __init__(self, reduce_zero_label: bool | None = None) -> None:
        del reduce_zero_label  # as in MMSegmentation, the data set's setting is the one that counts

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results["gt_seg_map"] = load_labels(results)
        results["seg_fields"].append("gt_seg_map")
        return results
