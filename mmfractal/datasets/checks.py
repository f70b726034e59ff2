"""What can be known about one sample without running the model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError

from .class_maps import load_labels
from .images import image_size


def check_sample(sample: Mapping[str, Any], class_count: int) -> set[int]:
    """Raise ``UserError`` for a missing or mismatched file. Returns the labels in its mask."""
    path = sample.get("img_path")
    if not isinstance(path, str) or "://" in path:
        return set()
    if not Path(path).is_file():
        raise UserError(f"The image {path} is missing.")
    if "height" in sample and "width" in sample:
        check_size(path, (sample["height"], sample["width"]), "its annotation")
    if "reduce_zero_label" not in sample or not sample.get("seg_map_path"):
        return set()
    labels = load_labels(sample, class_count)
    check_size(path, labels.shape, f"its mask {sample['seg_map_path']}")
    return set(np.flatnonzero(np.bincount(labels.ravel())).tolist())


def check_size(path: str, expected: tuple[int, ...], what: str) -> None:
    if (size := image_size(path)) != expected:
        turned = " Is the photo turned by an EXIF tag?" if size[::-1] == expected else ""
        raise UserError(
            f"The image {path} is {size[1]}x{size[0]} pixels, but {what} is "
            f"{expected[1]}x{expected[0]}.{turned}"
        )
