"""Publishing a checkpoint. A field that is not listed here is left out."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmfractal.checkpoints import to_plain
from mmfractal.checkpoints.format import STAMP, holds_ema, latest_checkpoint
from mmfractal.checkpoints.model_folder import CONFIG, WEIGHTS, write_folder
from mmfractal.data.copies import TRAINED_ON
from mmfractal.engine.scores_hook import recorded_scores
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.tasks.scenes.held_out import without_places
from mmfractal.utils.outputs import OutputFolder

from .graph_facts import graph_facts
from .model_card import model_card
from .timm_config import as_timm_model

_READING = "bands no_data units"
_LABELS = "mask_values ignore_values ignore_255 reduce_zero_label"
_CLASSES = f"classes folders palette has_own_palette label_map {_LABELS}"
_IMAGERY = f"{_READING} band_names dtype resolution side tile"
_SCENES = f"attribute background balance hold_out resolution window {_LABELS}"
_LAYOUT = (
    f"split splits_train hold_out_by indices test_mode layout columns names {_READING} {_LABELS}"
)
#: Published only where they lie inside the data root.
_PLACES = "ann_file data_prefix folders image_folder legend"
#: Of a recipe's values, those that may be texts.
_RECIPE_TEXTS = "arch classes columns framing layout mixer"
_STARTING_POINTS = ("init_cfg", "pretrained", "backend_args", "file_client_args")
_CARD = "README.md"


def names_a_folder(out: str | Path) -> bool:
    """``model.onx`` is a slip, but ``model-v1.0`` is a name."""
    has_suffix = re.search(r"[^/.]\.[a-z][a-z0-9]*$", str(out), re.IGNORECASE)
    return not has_suffix or Path(out).expanduser().is_dir()


def publish(model: Any, stored: Mapping[str, Any], source: Path, folder: Path) -> dict[str, Any]:
    """Write a Hugging Face model folder. Returns its ``scores``, and whether ``timm`` opens it."""
    if folder.is_file() or latest_checkpoint(folder):
        kind = "a file" if folder.is_file() else "a run's work directory"
        raise UserError(f"{folder} is {kind}. Give the model a folder of its own.")
    task, facts = TASKS.of(model), {}
    with suppress(UserError):  # a pipeline without a size is published all the same
        bands = getattr(getattr(model, "backbone", None), "in_channels", 3)
        facts = graph_facts(model, (bands, *task.export_size(model)))
    for_timm, changes = as_timm_model(model, facts)
    checkpoint = to_plain(STAMP | published(model, stored) | changes)
    scores = _scores(model, stored, source)
    card = model_card(model, facts, scores, for_timm.get("architecture"))
    outputs = OutputFolder(folder, "export")
    with outputs.held(WEIGHTS, CONFIG, _CARD, clears=False), outputs.staging() as stage:
        write_folder(checkpoint, stage, for_timm)
        (stage / _CARD).write_text(card, encoding="utf-8")
    return {"scores": scores, "timm": bool(for_timm)}


def _scores(model: Any, stored: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """``test`` logs into the default work directory, wherever its checkpoint lies."""
    scores = recorded_scores(model.state_dict(), {source.parent, *Path("work_dirs").glob("*")})
    best = stored.get("meta", {}).get("best")  # all that a file knows away from its run
    if best and not any(place.startswith("Validation") for place in scores):
        scores["Validation"] = dict([best])
    return scores


def published(model: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Of a checkpoint, and the model that ``build_stored_model`` made of it."""
    given = model.cfg.to_dict()
    config = {
        key: _without_files(given[key]) for key in ("model", "test_pipeline", "default_scope")
    }
    config["test_dataloader"] = {"dataset": _layout(given["test_data"])}
    if imagery := given.get("imagery"):
        config["imagery"] = _only(_IMAGERY, imagery)
        if scenes := imagery.get("scenes"):
            held_out = {"held_out": without_places(scenes.get("held_out") or [])}
            config["imagery"]["scenes"] = _only(_SCENES, scenes) | held_out
    if recipe := stored.get("config", {}).get("recipe"):  # which test follows
        numbers = {key: value for key, value in recipe.items() if not _texts_in(value)}
        config["recipe"] = numbers | _only(_RECIPE_TEXTS, recipe)
    meta = {"dataset_meta": _only(_CLASSES, model.dataset_meta), "ema": holds_ema(stored)}
    meta |= {TRAINED_ON: stored["meta"][TRAINED_ON]} if model.trained_on else {}
    return {"config": config, "state_dict": stored["state_dict"], "meta": meta}


def _layout(data: Mapping[str, Any]) -> dict[str, Any]:
    """How ``sweep`` and ``robustness`` find the test split under another root."""
    layout = _only(_LAYOUT, data)
    for key, place in _only(_PLACES, data).items():
        is_outside = any(_leaves_its_folder(path) for path in _texts_in(place))
        if not _texts_in(place) or (data.get("data_root") and not is_outside):
            layout[key] = place
    if "legend" in data:  # its presence tells the kind of data set
        layout.setdefault("legend", False)
    return layout | ({"metainfo": _only(_CLASSES, meta)} if (meta := data.get("metainfo")) else {})


def _only(keys: str, part: Mapping[str, Any]) -> dict[str, Any]:
    return {key: part[key] for key in keys.split() if key in part}


def _without_files(node: Any) -> Any:
    """Any layer or step may have any option, so there the files go, and the rest stays."""
    if isinstance(node, dict):
        return {
            key: _without_files(value)
            for key, value in node.items()
            if key not in _STARTING_POINTS and not _names_files(key, value)
        }
    return type(node)(map(_without_files, node)) if isinstance(node, list | tuple) else node


def _names_files(key: object, value: Any) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    texts = [item for item in items if isinstance(item, str)]
    if key in ("classes", "model_name"):
        return False
    return any(os.sep in text or Path(text).suffix in (".pth", ".pkl", ".npy") for text in texts)


def _leaves_its_folder(path: str) -> bool:
    return path.startswith(("/", "~")) or "://" in path or ".." in Path(path).parts


def _texts_in(node: Any) -> list[str]:
    if isinstance(node, dict | list | tuple):
        children = node.values() if isinstance(node, dict) else node
        return [text for child in children for text in _texts_in(child)]
    return [node] if isinstance(node, str) else []
