"""Lets a recipe follow the checkpoint that it starts from, resumes or tests."""

from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from mmfractal.checkpoints import read_checkpoint
from mmfractal.checkpoints.timm_hub import TIMM_PREFIX
from mmfractal.datasets.image_range import image_range_of
from mmfractal.datasets.imagery import follow_imagery
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.tasks import recipes
from mmfractal.tasks.backbones import OURS, TIMM, is_of_type

from .stored_config import vetted

_VARIANT = ("curve", "fhsc", "rope", "d_state")


def follow_checkpoint(
    config: Any, checkpoint: str | Path | dict[str, Any], is_same_model: bool
) -> None:
    """An open recipe takes the checkpoint's backbone, and its heads' sizes where it has such.

    Args:
        is_same_model: for resuming and testing. All that the run chose is then kept, and
            any config without an ``image_range`` takes the checkpoint's, and its ``imagery``.
    """
    takes_range = is_same_model and not image_range_of(config)
    takes_imagery = is_same_model and TASKS.of_config(config).reads_scenes
    if not (takes_range or takes_imagery or recipes.is_open(config)):
        return
    checkpoint = checkpoint if isinstance(checkpoint, dict) else read_checkpoint(checkpoint)
    stored = checkpoint.get("config", {})
    if takes_range and (image_range := image_range_of(stored)):
        config.image_range = image_range
    if takes_imagery:
        follow_imagery(config, stored)
    if not recipes.is_open(config):
        return
    values: dict[str, Any] = {}
    if is_same_model:
        known = checkpoint.get("meta", {}).get("dataset_meta", {})
        values = {key: known[key] for key in config.recipe_choices if key in known}
        values |= _safe(stored.get("recipe"))
        config.setdefault("freeze_backbone", bool(stored.get("freeze_backbone")))
    model = stored.get("model", {})
    is_same_kind = model.get("type") == config.model.get("type")
    for place, name in recipes.placeholders(config.model) if is_same_kind else ():
        with suppress(LookupError, TypeError):
            values |= _safe({name: reduce(getitem, place, model)})
    values |= _follow_backbone(config, _safe(model.get("backbone")), is_same_model)
    if is_same_model:
        config.recipe = values | dict(config.get("recipe") or {})
    else:
        config.recipe_choices.from_checkpoint = values


def _follow_backbone(config: Any, stored: dict[str, Any], is_same_model: bool) -> dict[str, Any]:
    own = config.model.backbone
    if is_of_type(stored, TIMM) and not config.get("backbone_name"):
        config.backbone_name = f"{TIMM_PREFIX}{stored.get('model_name')}"
    if not (is_of_type(stored, OURS) and is_of_type(own, OURS)):
        return {}
    # VMamba's weights are a warm start for the recipe's own variant.
    if is_same_model or stored.get("d_state") != 1:
        own.update({key: stored[key] for key in _VARIANT if key in stored and key not in own})
    return {"arch": stored.get("arch", "tiny")}


def _safe(part: Any) -> dict[str, Any]:
    """A part that may not be built from a checkpoint is left to the user's own config."""
    try:
        return vetted(part, "") if isinstance(part, dict) else {}
    except UserError:
        return {}
