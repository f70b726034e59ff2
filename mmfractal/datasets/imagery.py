"""The config's ``imagery``: what a model was trained on, which its checkpoint so remembers.

It holds the data sets' ``OPTIONS``, the images' ground ``resolution`` in metres, their ``side``
in pixels, and their ``band_names``. A run on whole scenes has the data sets' further options in
``scenes``, and a ``tile``.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError
from mmfractal.io.images import image_size
from mmfractal.io.scenes import Reading, is_scene, open_scene
from mmfractal.utils.config_tree import SPLITS, split_datasets, type_name

#: The options of a data set that say how its scenes are read.
OPTIONS = ("bands", "no_data", "units")
_SCENE_DATASETS = ("ChangeDataset",)


def scene_datasets(config: Any, *splits: str) -> list[dict[str, Any]]:
    """The configs of those splits' data sets that take the ``OPTIONS``."""
    datasets = split_datasets(config, *splits)
    return [d for d in datasets if type_name(d) in _SCENE_DATASETS]


def spread_options(config: Any) -> None:
    """Give each data set those options of ``imagery`` that it leaves open."""
    known = config.get("imagery") or {}
    for data in scene_datasets(config, *SPLITS):
        data.update({key: known[key] for key in OPTIONS if key in known and data.get(key) is None})


def follow_imagery(config: Any, stored_config: Mapping[str, Any]) -> None:
    """Take a checkpoint's. One without ``units`` never saw a declared scale or offset applied."""
    stored = stored_config.get("imagery")
    config.imagery = {"units": {}} | (stored if isinstance(stored, dict) else {})
    for data in scene_datasets(config, "train")[:1]:
        config.imagery.update({key: data[key] for key in OPTIONS if data.get(key) is not None})


def measure_images(paths: Sequence[str | Path], reading: Reading | None = None) -> dict[str, Any]:
    """The median shorter ``side`` of those images, and any ``resolution`` and ``band_names``."""
    sides, resolutions, names = [], [], set[tuple[str, ...]]()
    for path in map(Path, paths):
        with suppress(UserError):  # every file is checked later
            if not is_scene(path):
                sides.append(min(image_size(path)))
                continue
            with open_scene(path, reading) as scene:
                sides.append(min(scene.height, scene.width))
                names.add(scene.band_names)
                if scene.grid and scene.grid.resolution:
                    resolutions.append(scene.grid.resolution)
    found: dict[str, Any] = {"side": int(np.median(sides))} if sides else {}
    if len(names) == 1 and any(names):
        found["band_names"] = list(names.pop())
    return found | ({"resolution": float(f"{np.median(resolutions):.4g}")} if resolutions else {})
