"""Lets a recipe follow the checkpoint that it starts from, resumes or tests."""

from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from mmfractal.checkpoints import read_checkpoint
from mmfractal.data.image_range import image_range_of
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.tasks import recipes
from mmfractal.tasks.backbones import OURS, TIMM, is_fractal, is_of_type
from mmfractal.tasks.scenes.imagery import follow_imagery
from mmfractal.utils.config_tree import split_datasets, type_name
from mmfractal.utils.timm_names import TIMM_PREFIX

from .stored_config import safe_to_build

_VARIANT = ("curve", "fhsc", "rope", "d_state", "mlp_ratio")
#: How a run was trained whose recipe does not say.
_UNRECORDED = {"flip": 0.5, "framing": "crop", "balance": 0.0}
_NORMALISATION = ("mean", "std", "to_rgb", "bgr_to_rgb")


def follow_checkpoint(
    config: Any, checkpoint: str | Path | dict[str, Any], is_same_model: bool
) -> None:
    """An open recipe takes the checkpoint's backbone, and its heads' sizes where it has such.

    Args:
        is_same_model: for resuming and testing. All that the run chose is then kept, and
            any config without an ``image_range`` takes the checkpoint's, and its ``imagery``.
            A frozen backbone stays frozen.
    """
    if not (is_same_model or recipes.is_open(config)):
        return
    checkpoint = checkpoint if isinstance(checkpoint, dict) else read_checkpoint(checkpoint)
    stored = checkpoint.get("config", {})
    if is_same_model:
        _follow_run(config, stored)
    if not recipes.is_open(config):
        return
    model = stored.get("model", {})
    is_same_kind = model.get("type") == config.model.get("type")
    values: dict[str, Any] = {}
    fixed = dict(config.get("recipe") or {})
    if is_same_model:
        if stored.get("recipe") and not is_same_kind:
            raise UserError(
                f"The checkpoint's model is of type {model.get('type')}, and this recipe's of type "
                f"{config.model.get('type')}. Use the recipe that it was trained with."
            )
        known = checkpoint.get("meta", {}).get("dataset_meta", {})
        known = {**known, **_UNRECORDED}
        values = _safe({key: known[key] for key in config.recipe_choices if key in known})
        values |= _safe(stored.get("recipe"))
    for place, name in list(recipes.placeholders(config.model)) if is_same_kind else ():
        with suppress(LookupError, TypeError):
            found = _safe({name: reduce(getitem, place, model)})
            if is_same_model and place[0] == "test_cfg" and name not in fixed:
                # The data may have raised a limit here, and not where training has it.
                reduce(getitem, place[:-1], config.model)[place[-1]] = found[name]
                values = found | values
            else:
                values |= found
    values |= _follow_backbone(config, model.get("backbone") or {}, is_same_model)
    if is_same_model:
        config.recipe = values | fixed
        if not stored.get("recipe"):
            _follow_normalisation(config, stored)
            if "size" not in fixed:
                _follow_resizing(config, stored)
    else:
        config.recipe_choices.from_checkpoint = values


def _follow_run(config: Any, stored: dict[str, Any]) -> None:
    if not image_range_of(config) and (image_range := image_range_of(stored)):
        config.image_range = image_range
    if TASKS.of_config(config).reads_scenes:
        follow_imagery(config, stored)
    if stored.get("freeze_backbone") and config.model.get("backbone"):
        config.setdefault("freeze_backbone", True)


def _follow_normalisation(config: Any, stored: dict[str, Any]) -> None:
    own, theirs = (
        each.get("model", {}).get("data_preprocessor") or each.get("data_preprocessor") or {}
        for each in (config, stored)
    )
    own.update(_safe({key: theirs[key] for key in _NORMALISATION if key in theirs and key in own}))


def _follow_resizing(config: Any, stored: dict[str, Any]) -> None:
    """The checkpoint's own steps take the place of the one that the recipe's size would set."""
    pipelines = [data.get("pipeline") for data in split_datasets(stored, "test", "val")]
    steps = _safe({"steps": next(filter(None, pipelines), stored.get("test_pipeline"))})
    resizing = [
        s for s in steps.get("steps") or () if not type_name(s).startswith(("Load", "Pack"))
    ]
    for data in split_datasets(config, "test", "val"):
        own = data.get("pipeline") or []
        sized = [int(place[0]) for place, name in recipes.placeholders(own) if name == "size"]
        if sized and steps.get("steps"):
            data["pipeline"] = [*own[: sized[0]], *resizing, *own[sized[-1] + 1 :]]
        elif sized and "size" not in config.recipe:
            raise UserError(
                "The checkpoint does not say how its images are resized. Give the config that it "
                "was trained with, or their size as --cfg-options recipe.size=PIXELS."
            )


def _follow_backbone(config: Any, stored: dict[str, Any], is_same_model: bool) -> dict[str, Any]:
    own = config.model.backbone
    if is_of_type(stored, TIMM) and not config.get("backbone_name"):
        config.backbone_name = f"{TIMM_PREFIX}{stored.get('model_name')}"
    if not (is_fractal(own) and (is_of_type(stored, OURS) or stored.get("type") == own["type"])):
        return {}
    stored = _safe({key: stored[key] for key in ("arch", *_VARIANT) if key in stored})
    # VMamba's weights are a warm start for the recipe's own variant, unless whole or frozen.
    is_whole = is_same_model or config.get("load_from") or config.get("freeze_backbone")
    if is_whole or stored.get("d_state") != 1:
        own.update({key: stored[key] for key in _VARIANT if key in stored and key not in own})
    return {"arch": stored.get("arch", "tiny")}


def _safe(part: Any) -> dict[str, Any]:
    """A part that may not be built from a checkpoint is left to the user's own config."""
    try:
        return safe_to_build(part, "") if isinstance(part, dict) else {}
    except UserError:
        return {}
