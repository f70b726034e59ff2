"""Whether a config reads whole scenes by window, and the settings that its splits then share."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from mmfractal.data.splits import evenly
from mmfractal.errors import UserError, collecting_faults, listing
from mmfractal.io.folders import IMAGE_SUFFIXES
from mmfractal.io.scenes import is_scene, open_scene
from mmfractal.tasks import recipes
from mmfractal.tasks.task import bare_dataset
from mmfractal.utils.config_tree import SPLITS, split_datasets
from mmfractal.utils.limits import MAX_DENSE_PIXELS, MAX_LABELLED_VALUES

from .imagery import OPTIONS, imagery_datasets
from .layouts import SceneLayout

LOAD_WINDOW = "mmfractal.LoadWindow"
#: What a config's ``scenes`` may hold, beside the reading's ``OPTIONS``.
_SETTINGS = "aoi attribute background balance folders hold_out ignore_255 layer resolution window"
_SCENES_INSPECTED = 16
#: A georeferenced picture above this would lose its detail if it were resized like a photo.
_LARGEST_PHOTO = 2048**2


def is_windowed(config: Any) -> bool:
    return bool(imagery_datasets(config, *SPLITS, windowed=True))


def follows_checkpoint(config: Any) -> bool:
    """Whether it follows a checkpoint, which has then decided how scenes are read."""
    return bool(
        config.get("imagery") and (config.get("resume") or not config.get("train_dataloader"))
    )


def stored_settings(config: Any) -> Mapping[str, Any] | None:
    """A checkpoint is not trusted with the data sets' other options."""
    stored = config.imagery.get("scenes") if follows_checkpoint(config) else None
    known = (*_SETTINGS.split(), "held_out", "mask_values")
    return {key: stored[key] for key in known if key in stored} if stored is not None else None


def _settings(config: Any) -> dict[str, Any]:
    given = config.get("scenes")
    given = dict(given) if isinstance(given, dict) else {}
    if unknown := sorted(given.keys() - (known := {*_SETTINGS.split(), *OPTIONS})):
        raise UserError(f"scenes has no {listing(unknown)}. It has {listing(sorted(known), 20)}.")
    return given


def spread_settings(config: Any) -> None:
    """The config's ``scenes`` come first, then a data set's own options, then a checkpoint's."""
    known = dict(config.imagery) if follows_checkpoint(config) else {}
    known = {key: known[key] for key in OPTIONS if key in known} | dict(
        stored_settings(config) or {}
    )
    for data in imagery_datasets(config, *SPLITS, windowed=True):
        data.update({key: value for key, value in known.items() if data.get(key) is None})
        data.update(_settings(config))
        if config.get("hold_out_by") == "nothing" and not follows_checkpoint(config):
            data.setdefault("hold_out", 0)
        if "held_out" in known:  # the config's own may be another run's
            data["held_out"] = known["held_out"]


def wants_windows(config: Any, data: Mapping[str, Any], names: Any) -> bool:
    if config.get("scenes") is not None:
        return config.scenes is not False
    # A folder that fits neither way gets the messages of tiles.
    with collecting_faults(), suppress(UserError, OSError, KeyError):
        layout = SceneLayout(data["data_root"], [data["folders"]] if data.get("folders") else names)
        if any(part.is_file() for parts in layout.splits.values() for part in parts):
            return True
        if any(layout.area_for(parts[-1]) for parts in layout.splits.values()):
            return True
        scenes = [files for split in layout.splits for files in layout.scenes(split)[0]]
        paths = (path for files in scenes for path in (*files.images, files.labels))
        if any(p.suffix.lower() not in IMAGE_SUFFIXES for p in paths):
            return True
        is_scored = config.get("val_dataloader") or not config.get("train_dataloader")
        is_alone = len(scenes) == 1 and list(layout.splits) == ["train"] and is_scored
        if is_alone and layout.splits["train"][0].parent == layout.root:
            return len(names[0]) == 3 or is_scene(scenes[0].images[0])
        return any(map(_is_beyond_tiles, evenly(scenes, _SCENES_INSPECTED)))
    return False


def _is_beyond_tiles(files: Any) -> bool:
    if not is_scene(files.images[0]):
        return False
    with open_scene(files.images[0]) as scene:
        pixels = scene.height * scene.width
        if len(files.images) == 2:
            is_beyond = pixels * scene.bands > MAX_LABELLED_VALUES
        elif scene.georeference:
            is_beyond = scene.dtype != np.uint8 or scene.bands not in (1, 3)
            is_beyond |= pixels > _LARGEST_PHOTO
        else:
            is_beyond = scene.bands > 4 or pixels > MAX_DENSE_PIXELS
        if is_beyond or not (scene.grid and is_scene(files.labels)):
            return is_beyond
        with open_scene(files.labels) as mask:
            return bool(mask.grid and not mask.grid.matches(scene.grid))


def measure_imagery(config: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """A recipe's values. A sample is as much ground as one crop covers."""
    parts = [recipes.filled(data, values) for data in split_datasets(config, "train")]
    uncropped = {"crop_size": None} if is_windowed(config) else {}
    with collecting_faults():  # the data sets raise them, or check-data lists them
        measured = [bare_dataset(data, **uncropped).measure() for data in parts]
    pixels = sum(part.pop("pixels") for part in measured)
    return measured[0] | {"samples": math.ceil(pixels / values["size"] ** 2)}


def remember_scenes(config: Any) -> None:
    """Note in ``config.imagery`` what the run is trained on, and have every split follow."""
    parts = [] if follows_checkpoint(config) else imagery_datasets(config, "train", windowed=True)
    if not parts:
        return
    with collecting_faults():
        found, *others = (bare_dataset(data, crop_size=None).imagery() for data in parts)
    held_out = [entry for each in (found, *others) for entry in each["scenes"]["held_out"]]
    own = {key: parts[0][key] for key in _SETTINGS.split() if parts[0].get(key) is not None}
    found["scenes"] |= own | {"held_out": held_out}
    config.imagery = found
    shared = {key: found[key] for key in OPTIONS if key in found} | found["scenes"]
    for data in imagery_datasets(config, *SPLITS, windowed=True):
        data.update({key: value for key, value in shared.items() if data.get(key) is None})
        data["held_out"] = held_out  # a resolved config brings that of its own run
