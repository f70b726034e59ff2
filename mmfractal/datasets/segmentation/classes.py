"""The classes that a folder of masks holds."""

from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mmfractal.checkpoints.toolbox_tables import ade20k_meta
from mmfractal.io.class_maps import IGNORED, load_class_map
from mmfractal.io.folders import existing_folder, images_by_stem


def describe_masks(root: str | Path, folder: str) -> dict[str, Any]:
    """The number of ``samples``, the ``classes``, and how the files spell them."""
    masks = images_by_stem(existing_folder(root) / folder).values()
    found: dict[str, Any] = {"samples": len(masks)}
    if (existing_folder(root) / "objectInfo150.txt").is_file():
        return found | {"classes": list(ade20k_meta(150)["classes"]), "reduce_zero_label": True}
    values: set[int] = set()
    for mask in tqdm(masks, "Finding the classes", delay=3):
        values.update(np.unique(load_class_map(mask)).tolist())
    if values == {0, IGNORED}:
        return found | {"classes": ["background", "foreground"], "mask_values": [0, IGNORED]}
    numbers = sorted(values - {IGNORED})
    return found | {"classes": list(map(str, numbers)), "mask_values": numbers}
