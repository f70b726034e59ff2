"""Turning a config for tiles or photos into one that reads whole scenes by window."""

import math
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import numpy as np

from mmfractal.checkpoints.vmamba_tensors import NORMALISATION
from mmfractal.datasets.imagery import OPTIONS
from mmfractal.datasets.scenes.layouts import CHANGE_NAMES, LAND_COVER_NAMES, SceneLayout
from mmfractal.datasets.splits import evenly
from mmfractal.errors import UserError, collecting_faults, listing
from mmfractal.io.folders import IMAGE_SUFFIXES
from mmfractal.io.scenes import is_scene, open_scene
from mmfractal.models.tiling import SMALLEST_TILE
from mmfractal.tasks import recipes
from mmfractal.tasks.task import bare_dataset
from mmfractal.utils.config_tree import SPLITS, split_datasets, type_name
from mmfractal.utils.limits import MAX_DENSE_PIXELS, MAX_LABELLED_VALUES

_WINDOWED = ("ChangeScenes", "LandCoverScenes", "OSCD")
_LOAD = "mmfractal.LoadWindow"
#: What a config's ``scenes`` may hold, beside the reading's ``OPTIONS``.
_SETTINGS = "aoi attribute background balance folders hold_out ignore_255 layer resolution window"
_SCENES_INSPECTED = 16
#: A georeferenced picture above this would lose its detail if it were resized like a photo.
_LARGEST_PHOTO = 2048**2


def _datasets(config: Any, *kinds: str, splits: tuple[str, ...] = SPLITS) -> list[dict[str, Any]]:
    return [data for data in split_datasets(config, *splits) if type_name(data) in kinds]


def is_windowed(config: Any) -> bool:
    return bool(_datasets(config, *_WINDOWED))


def _is_settled(config: Any) -> bool:
    """Whether it follows a checkpoint, which has then decided how scenes are read."""
    return bool(
        config.get("imagery") and (config.get("resume") or not config.get("train_dataloader"))
    )


def _remembered(config: Any) -> Mapping[str, Any] | None:
    """A checkpoint is not trusted with the data sets' other options."""
    stored = config.imagery.get("scenes") if _is_settled(config) else None
    known = (*_SETTINGS.split(), "held_out", "mask_values")
    return {key: stored[key] for key in known if key in stored} if stored is not None else None


def window_pairs(config: Any, with_data: bool) -> None:
    """Let a change detector's data sets read by window, if tiles cannot serve their files."""
    tiled = _datasets(config, "ChangeDataset")
    follows = _remembered(config) is not None and config.get("scenes") is not False
    if tiled and with_data and (follows or _wants_windows(config, tiled[0], CHANGE_NAMES)):
        for data in tiled:
            data["type"] = "mmfractal.ChangeScenes"
            data.pop("official_size", None)
    for data in _datasets(config, *_WINDOWED):
        steps = [
            {"type": _LOAD} if type_name(s) == "LoadPair" else s for s in data.get("pipeline", ())
        ]
        crop = next((step for step in steps if type_name(step) == "RandomCrop"), None)
        if crop and "crop_size" not in data:  # the data set draws the crop
            data["crop_size"] = crop["crop_size"]
            steps.remove(crop)
        data["pipeline"] = steps
    _spread_settings(config)


def window_land_cover(config: Any, with_data: bool) -> None:
    """Turn the ``segment`` recipe into one for scenes of any bands, if that is what it has."""
    exports = _datasets(config, "SegmentationExport") if recipes.is_open(config) else []
    if _is_settled(config) or not with_data:
        is_wanted = "scenes" in (config.get("imagery") or {})
    else:
        is_for_photos = config.get("image_range") or (config.get("recipe") or {}).get("layout")
        is_wanted = bool(exports) and not is_for_photos
        is_wanted = is_wanted and _wants_windows(config, exports[0], LAND_COVER_NAMES)
    if exports and is_wanted:
        _rewrite_recipe(config, exports)
    _spread_settings(config)


def _rewrite_recipe(config: Any, exports: list[dict[str, Any]]) -> None:
    size = (config.get("recipe") or {}).get("size") or recipes.candidates(config)["size"]
    config.recipe_choices.update(bands=3, tile=max(size, SMALLEST_TILE), **NORMALISATION)
    config.model.backbone.in_channels = "auto:bands"
    statistics = {"mean": "auto:mean", "std": "auto:std"}
    config.model.data_preprocessor = {"type": "mmfractal.ScenePreprocessor", **statistics}
    pack = {
        "type": "PackSegInputs",
        "meta_keys": ("img_path", "img_shape", "ori_shape", "name", "window"),
    }
    for data in exports:
        for key in ("layout", "legend", "reduce_zero_label"):
            data.pop(key, None)
        data.update(type="mmfractal.LandCoverScenes", window="auto:tile")
        data["pipeline"] = [{"type": _LOAD}, pack]
    for data in _datasets(config, "LandCoverScenes", splits=("train",)):
        turns = [{"type": "RandomFlip", "prob": 0.5}, {"type": "mmfractal.RandomQuarterTurn"}]
        data.update(crop_size="auto:size", pipeline=[{"type": _LOAD}, *turns, pack])


def _settings(config: Any) -> dict[str, Any]:
    given = config.get("scenes")
    given = dict(given) if isinstance(given, dict) else {}
    if unknown := sorted(given.keys() - (known := {*_SETTINGS.split(), *OPTIONS})):
        raise UserError(f"scenes has no {listing(unknown)}. It has {listing(sorted(known), 20)}.")
    return given


def _spread_settings(config: Any) -> None:
    """The config's ``scenes`` come first, then a data set's own options, then a checkpoint's."""
    known = dict(config.imagery) if _is_settled(config) else {}
    known = {key: known[key] for key in OPTIONS if key in known} | dict(_remembered(config) or {})
    for data in _datasets(config, *_WINDOWED):
        data.update({key: value for key, value in known.items() if data.get(key) is None})
        data.update(_settings(config))
        if "held_out" in known:  # the config's own may be another run's
            data["held_out"] = known["held_out"]


def _wants_windows(config: Any, data: Mapping[str, Any], names: Any) -> bool:
    if config.get("scenes") is not None:
        return config.scenes is not False
    if not find_spec("rasterio"):
        return False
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


def measure_windows(config: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    parts = [recipes.filled(data, values) for data in split_datasets(config, "train")]
    with collecting_faults():  # the data sets raise them, or check-data lists them
        measured = [bare_dataset(data, crop_size=None).measure() for data in parts]
    return recipe_values(measured[0], sum(part["pixels"] for part in measured), values["size"])


def recipe_values(measured: Mapping[str, Any], pixels: float, size: int) -> dict[str, Any]:
    """From a data set's ``measure()``. A sample is as much ground as one crop covers."""
    found = {key: value for key, value in measured.items() if key not in ("pixels", "is_photo")}
    # Weights that were trained on photographs expect their statistics.
    found |= NORMALISATION if measured["is_photo"] else {}
    return found | {"samples": math.ceil(pixels / size**2)}


def remember_scenes(config: Any) -> None:
    """Note in ``config.imagery`` what the run is trained on, and have every split follow."""
    parts = [] if _is_settled(config) else _datasets(config, *_WINDOWED, splits=("train",))
    if not parts:
        return
    with collecting_faults():
        found, *others = (bare_dataset(data, crop_size=None).imagery() for data in parts)
    held_out = [entry for each in (found, *others) for entry in each["scenes"]["held_out"]]
    own = {key: parts[0][key] for key in _SETTINGS.split() if parts[0].get(key) is not None}
    found["scenes"] |= own | {"held_out": held_out}
    config.imagery = found
    shared = {key: found[key] for key in OPTIONS if key in found} | found["scenes"]
    for data in _datasets(config, *_WINDOWED):
        data.update({key: value for key, value in shared.items() if data.get(key) is None})
        data["held_out"] = held_out  # a resolved config brings that of its own run
