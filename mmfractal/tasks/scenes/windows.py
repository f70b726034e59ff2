"""Whether a config reads whole scenes by window, and the settings that its splits then share."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from mmfractal.checkpoints import read_checkpoint
from mmfractal.data.loading import quietly
from mmfractal.data.splits import evenly
from mmfractal.errors import UserError, collecting_faults, listing
from mmfractal.io.folders import IMAGE_SUFFIXES
from mmfractal.io.scenes import RESOLUTIONS_APART, is_scene, open_scene
from mmfractal.tasks import recipes
from mmfractal.tasks.task import bare_dataset
from mmfractal.utils.config_tree import SPLITS, split_datasets
from mmfractal.utils.limits import MAX_DENSE_PIXELS, MAX_LABELLED_VALUES

from .blocks import ScenePart
from .ground import overlaps
from .held_out import HeldOut, Record, joined, scored_record, trained_record
from .imagery import OPTIONS, fill_options, forget_options, imagery_datasets
from .layouts import SceneLayout

LOAD_WINDOW = "mmfractal.LoadWindow"
#: What a config's ``scenes`` may hold, beside the reading's ``OPTIONS``.
_SETTINGS = "aoi attribute background balance folders hold_out ignore_255 layer resolution window"
_SCENES_INSPECTED, _GRIDS_COMPARED = 16, 128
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
    if "held_out" in known:
        # Resampling would give the scenes of release 0.2.0 other grids than their blocks'.
        if not known["held_out"] or any("trained" in entry for entry in known["held_out"]):
            known["usual_resolution"] = config.imagery.get("resolution")
        if config.get("allow_repeats") and not config.get("train_dataloader"):
            known["held_out"] = []
    for data in imagery_datasets(config, *SPLITS, windowed=True):
        data.update(_settings(config))
        fill_options(data, known)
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
        if any(map(_is_beyond_tiles, evenly(scenes, _SCENES_INSPECTED))):
            return True
        return not follows_checkpoint(config) and _need_placing(config, layout)
    return False


def _need_placing(config: Any, layout: SceneLayout) -> bool:
    """Whether tiles differ in resolution, or overlap so that training would see scored ground."""
    grids, splits = [], []
    for split in layout.splits:
        scenes = layout.scenes(split)[0]
        # Neighbours by name are the likeliest to overlap.
        for files in dict.fromkeys([*scenes[:_SCENES_INSPECTED], *evenly(scenes, _GRIDS_COMPARED)]):
            if not is_scene(files.images[0]):
                break
            with open_scene(files.images[0]) as scene:
                if scene.grid and scene.grid.resolution:
                    grids.append(scene.grid)
                    splits.append(split)
    sizes = [grid.resolution for grid in grids if grid.resolution]
    if sizes and max(sizes) > RESOLUTIONS_APART * min(sizes):
        return True
    if config.get("hold_out_by") == "nothing" or config.get("allow_repeats"):
        return False
    pairs = ((a, b) for a, b in overlaps(grids) if not grids[a].matches(grids[b]))
    return any("val" not in splits or splits[a] != splits[b] for a, b in pairs)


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
    options, stored = imagery_datasets(config, "train", windowed=True), stored_settings(config)
    if not options or (follows_checkpoint(config) and stored is None):
        return
    if stored is None:
        forget_options(config, windowed=True)
    with collecting_faults():
        datasets = [bare_dataset(data, crop_size=None) for data in options]
    record = joined((stored or {}).get("held_out", ()), *(each.held_out for each in datasets))
    everyone = imagery_datasets(config, *SPLITS, windowed=True)
    if stored is None:
        found = datasets[0].imagery()
        found["scenes"] |= {
            k: options[0][k] for k in _SETTINGS.split() if options[0].get(k) is not None
        }
        config.imagery = found
        shared = {key: found[key] for key in OPTIONS if key in found} | found["scenes"]
        for data in everyone:
            fill_options(data, shared | {"usual_resolution": datasets[0].reading.usual_resolution})
        record = joined(record, _own_scored(config, record), _learnt_before(config))
    # A resumed run may have more scenes by now.
    if stored is None or HeldOut(record).lists_trained:
        parts = [] if config.get("allow_repeats") else [p for each in datasets for p in each.parts]
        record = joined(record, trained_record(HeldOut(record).training(parts)))
    config.imagery.scenes.held_out = record
    for data in everyone:
        data["held_out"] = record


def _learnt_before(config: Any) -> Record:
    """The training ground of the checkpoint that a new run starts from."""
    earlier: Mapping[str, Any] = {}
    if config.get("load_from") and not config.get("allow_repeats"):
        with suppress(UserError):  # named when it is loaded
            earlier = read_checkpoint(config.load_from).get("config", {}).get("imagery") or {}
    record = earlier.get("scenes", {}).get("held_out", ())
    return [entry for entry in record if "trained" in entry or entry.get("ground") == "trained"]


def _own_scored(config: Any, record: Record) -> Record:
    """The ground of the user's own val and test scenes, which training must keep off."""
    if config.get("hold_out_by") == "nothing" or config.get("allow_repeats"):
        return []
    parts: list[ScenePart] = []
    for data in imagery_datasets(config, "val", "test", windowed=True):
        with collecting_faults(), suppress(UserError), quietly():  # named when it is scored
            dataset = bare_dataset(data, held_out=record)
            parts += [] if dataset.is_shared else dataset.parts
    return scored_record(parts)
