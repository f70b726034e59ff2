"""Configs whose ``"auto:<name>"`` values follow the machine, the weights and the data.

``recipe_choices`` holds the candidates. ``recipe`` holds what the user fixed, and once the config
is complete, all that was chosen. docs/training.md gives the rules.
"""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.dist import get_world_size
from mmengine.logging import print_log

from mmfractal.compat.device import is_on_cuda
from mmfractal.errors import UserError, listing
from mmfractal.utils.config_tree import backbone_source
from mmfractal.utils.limits import MAX_INPUT_PIXELS
from mmfractal.utils.timm_names import TIMM_PREFIX

from .backbones import COMMON_OPTIONS, OURS, brings_weights, is_of_type, keeps_own_weights

_AUTO = "auto:"
_FEWEST_EPOCHS = 3
_SMALLEST_BATCH_FOR_STATISTICS = 32
_WARM_UP_SHARE, _LONGEST_WARM_UP = 0.1, 500
_SCHEDULE = ("steps", "warm_up", "interval", "frozen_statistics")
Place = tuple[str | int, ...]


def is_open(config: Any) -> bool:
    """Whether it is a recipe whose values are yet to be chosen."""
    return bool(config.get("recipe_choices"))


def placeholders(node: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    """The keys that lead to each open value under ``node``, and its name."""
    if isinstance(node, str) and node.startswith(_AUTO):
        yield place, node.removeprefix(_AUTO)
    elif isinstance(node, dict | list | tuple):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from placeholders(child, (*place, key))


def chosen(value: Any, values: Mapping[str, Any]) -> Any:
    """``value``, or what it stands for if it is open and ``values`` has that already."""
    is_placeholder = isinstance(value, str) and value.startswith(_AUTO)
    return values.get(value.removeprefix(_AUTO), value) if is_placeholder else value


def choose_backbone(config: Any) -> None:
    """Name the recipe's pretrained backbone, unless the config has weights or a network in mind."""
    backbone, choices = config.model.get("backbone") or {}, config.recipe_choices
    is_left_open = (
        backbone.get("arch") == f"{_AUTO}arch"
        and "arch" not in (config.get("recipe") or {})
        and is_of_type(backbone, OURS)
        and backbone.keys() <= {"type", "arch", "out_indices", *COMMON_OPTIONS}
    )
    on_gpu = choices.get("on_gpu", {}) if is_on_cuda() else {}
    name = on_gpu.get("backbone") or choices.get("backbone")
    if name and is_left_open and not (config.get("backbone_name") or _is_pretrained(config)):
        config.backbone_name = name
        print_log(
            f"Recipe: the backbone starts from {name}, which is downloaded from the Hugging Face "
            f"hub at its first use. --backbone names another, and a size such as nano starts from "
            f"scratch.",
            logger="current",
        )


def candidates(config: Any) -> dict[str, Any]:
    """The values that suit this machine and the starting weights."""
    choices, on_gpu = config.recipe_choices.to_dict(), is_on_cuda()
    scratch = not _is_pretrained(config)
    cases = {
        "on_gpu": on_gpu,
        "from_scratch": scratch,
        "from_scratch_on_gpu": scratch and on_gpu,
        "frozen": config.get("freeze_backbone"),
        "from_checkpoint": True,
    }
    values = {name: value for name, value in choices.items() if name not in cases}
    for case, holds in cases.items():
        values |= choices.get(case, {}) if holds else {}
    values.pop("backbone", None)  # `choose_backbone` has settled it
    return values


def starting_checkpoint(config: Any) -> str | None:
    """The file or released model that the backbone starts from. timm's have no heads to take."""
    source = _starting_weights(config)
    return None if str(source).startswith(TIMM_PREFIX) else source


def _starting_weights(config: Any) -> str | None:
    name = str(config.get("backbone_name"))
    is_named = brings_weights(name) and not keeps_own_weights(config.model.backbone)
    return name if is_named else backbone_source(config)


def _is_pretrained(config: Any) -> bool:
    return bool(config.get("load_from") or _starting_weights(config))


def check_numbers(values: Mapping[str, Any]) -> None:
    for name in ("size", "batch_size", "steps", "validations"):
        if not isinstance(value := values.get(name, 1), int) or value < 1:
            raise UserError(f"recipe.{name} is a whole number above 0, not {value!r}.")
    for name in ("lr", "backbone_lr_share", "effort"):
        if not isinstance(value := values.get(name, 1), int | float) or not 0 <= value < math.inf:
            raise UserError(f"recipe.{name} is a number of at least 0, not {value!r}.")
    if not isinstance(flip := values.get("flip", 0), int | float) or not 0 <= flip <= 1:
        raise UserError(f"recipe.flip is the share of mirrored images, such as 0.5, not {flip!r}.")
    for name, batch in (("size", values.get("batch_size", 1)), ("tile", 1)):
        if isinstance(side := values.get(name), int) and batch * side**2 > MAX_INPUT_PIXELS:
            smaller = f", or a recipe.batch_size below {batch}" if batch > 1 else ""
            raise UserError(
                f"recipe.{name} is {side}, and a backbone takes at most {MAX_INPUT_PIXELS:,} "
                f"pixels at once. Give at most {math.isqrt(MAX_INPUT_PIXELS // batch)}{smaller}."
            )


def choose(config: Any, values: Mapping[str, Any]) -> None:
    """Add a schedule to ``values``, and write them all into ``config``."""
    fixed = dict(config.get("recipe") or {})
    known = sorted({*values, *_SCHEDULE, "samples"})
    if unknown := sorted(fixed.keys() - known):
        raise UserError(f"The recipe has no {listing(unknown)}. It has {listing(known, 30)}.")
    values = {**values, **fixed}
    values = _schedule(config, values) | values
    if "flip" in values:  # mmcv takes only a float, and True stands for the usual half
        values["flip"] = 0.5 if values["flip"] is True else float(values["flip"])
    config.pop("recipe_choices")
    for key in [key for key in config if key != "recipe"]:
        config[key] = filled(config[key], values)
    config.recipe = values
    if config.get("train_dataloader"):
        print_log(
            f"Recipe: {values['steps']:,} steps of {_whole_batch(config, values)} samples at "
            f"{values['size']} pixels, at a learning rate of {values['lr']:g}.",
            logger="current",
        )


def _schedule(config: Any, values: dict[str, Any]) -> dict[str, Any]:
    """A longer run for more data, but fewer passes over it. A config's own numbers count."""
    for name, part, key in (
        ("batch_size", "train_dataloader", "batch_size"),
        ("steps", "train_cfg", "max_iters"),
    ):
        if isinstance(own := (config.get(part) or {}).get(key), int):
            values[name] = own
    check_numbers(values)
    samples, batch = values.get("samples", 1), values["batch_size"]
    seen = max(values["effort"] * math.sqrt(samples), _FEWEST_EPOCHS * samples)
    steps = values.get("steps") or math.ceil(seen / _whole_batch(config, values))
    return {
        "steps": steps,
        "warm_up": min(max(int(steps * _WARM_UP_SHARE), 2), _LONGEST_WARM_UP),
        "interval": math.ceil(steps / values["validations"]),
        "frozen_statistics": _is_pretrained(config) and batch < _SMALLEST_BATCH_FOR_STATISTICS,
    }


def _whole_batch(config: Any, values: Mapping[str, Any]) -> int:
    batches = (config.get("optim_wrapper") or {}).get("accumulative_counts", 1)
    return values["batch_size"] * get_world_size() * batches


def filled(node: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(node, dict):
        return {key: filled(child, values) for key, child in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(filled(child, values) for child in node)
    if isinstance(node, str) and node.startswith(_AUTO):
        if (name := node.removeprefix(_AUTO)) not in values:
            raise UserError(f"The config asks for {node}, but the recipe has no {name}.")
        return copy.deepcopy(values[name])
    return node
