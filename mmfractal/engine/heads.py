"""Starting from another model's heads, whose rows are matched to the classes by name."""

import copy
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.registry import MODELS
from torch import Tensor

from mmfractal.checkpoints import load_weights, read_checkpoint
from mmfractal.data.class_table import plain_names
from mmfractal.errors import listing
from mmfractal.utils.config_tree import dictionaries

from .console import detail

Weights = dict[str, Tensor]
#: After the classes' rows, a layer may have the background's, or two for being an object at all.
_MOST_SHARED_ROWS = 2


def match_heads(runner: Any, checkpoint: dict[str, Any]) -> str:
    """Make the checkpoint's weights those of the runner's classes. Returns what a log should add.

    A file that names no classes is taken at its word where it has as many.
    """
    weights, own = checkpoint["state_dict"], runner.bare_model.state_dict()
    changed, told = _rows_by_name(runner, checkpoint) if _classes(checkpoint) else ({}, "")
    resized = [
        name
        for name in _heads(own)
        if name in weights and name not in changed and weights[name].shape != own[name].shape
    ]
    weights.update(changed | {name: own[name] for name in resized})
    return told + (f"; new for another size: {listing(resized)}" if resized else "")


def load_fitting_heads(runner: Any, path: str) -> None:
    """Load each neck and head that the file has in the same shape, and say so."""
    checkpoint, own = read_checkpoint(path), runner.bare_model.state_dict()
    stored, parts = checkpoint["state_dict"], defaultdict(list)
    changed, told = _rows_by_name(runner, checkpoint)
    stored |= changed
    for name in (name for name in own if not name.startswith("backbone.")):
        parts[re.sub(r"^(.*head|[^.]+)\..*", r"\1", name)].append(name)
    fitting = [
        part
        for part, names in parts.items()
        if all(name in stored and stored[name].shape == own[name].shape for name in names)
    ]
    taken = {name: stored[name] for part in fitting for name in parts[part]}
    is_news = any(not torch.equal(x.cpu(), own[name].cpu()) for name, x in taken.items())
    load_weights(runner.bare_model, own | taken, path)
    groups = {
        "loaded": fitting,
        "new, since the file has none that fits": [part for part in parts if part not in fitting],
    }
    found = "; ".join(f"{what}: {listing(names, 9)}" for what, names in groups.items() if names)
    say = runner.logger.info if is_news else detail
    say(f"Neck and heads of {path}: {found}{told if taken.keys() & changed else ''}.")


def _classes(checkpoint: Mapping[str, Any]) -> Sequence[Any]:
    return checkpoint.get("meta", {}).get("dataset_meta", {}).get("classes") or ()


def _heads(weights: Weights) -> list[str]:
    return [name for name in weights if "head" in name.partition(".")[0]]


def _rows_by_name(runner: Any, checkpoint: Mapping[str, Any]) -> tuple[Weights, str]:
    """The file's tensors that depend on the classes, as the runner's classes need them."""
    present = getattr(runner.train_dataloader.dataset, "metainfo", {})
    before, now = _classes(checkpoint), present.get("classes") or ()
    places = _places(checkpoint.get("meta", {}).get("dataset_meta", {}), present)
    is_same = places == {label: label for label in range(len(now))} and len(before) == len(now)
    # check_classes=False says that each label still means the same.
    if is_same or not now or (len(before) == len(now) and not runner.cfg.get("check_classes", 1)):
        return {}, ""
    own, stored = runner.bare_model.state_dict(), checkpoint["state_dict"]
    changed, new = {}, []
    for name, growth in _growth(runner.cfg.get("model"), own, len(now)).items():
        if name in stored:
            rows = _moved(name, stored[name], own[name], growth, places, (len(before), len(now)))
            changed[name] = own[name] if rows is None else rows
            new += [name] * (rows is None)
    told = ""
    if len(new) < len(changed):
        told = f"; matched by name: {len(places)} of {len(now)} classes"
        new = [name for label, name in enumerate(now) if label not in places] + new
    return changed, told + (f"; new for other classes: {listing(new, 9)}" if new else "")


def _places(stored: Mapping[str, Any], present: Mapping[str, Any]) -> dict[int, int]:
    """For each present label, the stored one of that name. A folder's name also counts."""
    places: dict[int, int] = {}
    for old_key, key in (("classes",) * 2, ("classes", "folders"), ("folders",) * 2):
        before, now = plain_names(stored.get(old_key)), plain_names(present.get(key))
        if before and before == now:  # ImageNet has two cranes
            return {label: label for label in range(len(now))}
        counts = Counter(before)
        unique = {name: label for label, name in enumerate(before) if counts[name] == 1}
        places |= {label: unique[name] for label, name in enumerate(now) if name in unique}
    return places


def _growth(config: Any, own: Weights, count: int) -> dict[str, list[int]]:
    """Which tensors grow with one more class, and by how much along each axis.

    Building such a model tells that of any head. If it cannot be built, all heads may depend on
    the classes, in an unknown way.
    """
    try:
        larger = copy.deepcopy(config)
        for part in dictionaries(larger):
            if part.get("num_classes") == count:
                sizes = ("num_classes", "out_channels")  # MMSegmentation wants them equal
                part.update({key: count + 1 for key in sizes if part.get(key) == count})
            if part.get("num_things_classes", 0) + part.get("num_stuff_classes", 0) == count:
                part["num_things_classes"] = part.get("num_things_classes", 0) + 1
        with torch.random.fork_rng(devices=()):
            grown = MODELS.build(larger).state_dict()
        shapes = {name: zip(grown[name].shape, x.shape, strict=True) for name, x in own.items()}
        growth = {name: [new - old for new, old in pairs] for name, pairs in shapes.items()}
    except Exception:  # a user's head refuses in its own way
        return {name: [] for name in _heads(own)}
    return {name: steps for name, steps in growth.items() if any(steps)}


def _moved(
    name: str,
    stored: Tensor,
    own: Tensor,
    growth: list[int],
    places: dict[int, int],
    counts: tuple[int, int],
) -> Tensor | None:
    """``own`` with the stored rows of each known class, or None if none can be told."""
    before, now = counts
    expected = [size + (before - now) * step for size, step in zip(own.shape, growth, strict=False)]
    if not places or sum(map(bool, growth)) != 1 or list(stored.shape) != expected:
        return None
    axis, each = growth.index(max(growth)), max(growth)
    result = own.clone()
    source, target = stored.to(own).movedim(axis, 0), result.movedim(axis, 0)
    shared = len(target) - each * now
    if each == 1 and 0 <= shared <= _MOST_SHARED_ROWS:
        target[now:] = source[before:]
    elif shared == 0 and "fc_reg" in name:  # a box for each class
        source, target = (x.unflatten(0, (-1, each)) for x in (source, target))
    elif shared == 0 and "_cls." in name:  # the classes for each anchor
        source, target = (x.unflatten(0, (each, -1)).transpose(0, 1) for x in (source, target))
    else:
        return None
    target[list(places)] = source[list(places.values())]
    return result
