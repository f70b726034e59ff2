"""A test pipeline at other sizes."""

import copy
from collections.abc import Sequence
from typing import Any

import mmcv

from mmfractal.errors import UserError
from mmfractal.utils.config_tree import type_name

Steps = Sequence[dict[str, Any]]
#: The sizes of the views of ``--tta``, in percent. They lie within the recipes' augmentation.
_VIEW_SIZES = (100, 80, 120)


def size_options(steps: Steps) -> list[tuple[dict[str, Any], str]]:
    """Each step that has a size in pixels, and that option's name."""
    return [(step, key) for step in steps for key in ("scale", "crop_size") if step.get(key)]


def scaled(steps: Steps, new: int, old: int) -> list[dict[str, Any]]:
    """With every size multiplied by ``new / old``."""
    steps = copy.deepcopy(list(steps))
    for step, key in size_options(steps):
        size = step[key]
        step[key] = (
            size * new // old if isinstance(size, int) else tuple(n * new // old for n in size)
        )
    return steps


def longer_side(steps: Steps, height: int, width: int) -> int:
    """What they make of the longer side of such an image."""
    resize = _resize_in(steps)
    if not (size := resize.get("scale") or resize.get("scale_factor")):
        return max(height, width)
    size = (size, size) if isinstance(size, int | float) else tuple(size)
    if not resize.get("scale"):
        return round(max(width * size[0], height * size[1]))
    return max(mmcv.rescale_size((width, height), size) if resize.get("keep_ratio") else size)


def with_longer_side(steps: Steps, side: int) -> list[dict[str, Any]]:
    """So that they give each image that longer side. One that stretches keeps its shape."""
    steps = copy.deepcopy(list(steps))
    if not (resize := _resize_in(steps)):
        steps.insert(1, resize := {"type": "Resize", "keep_ratio": True})
    own, _ = resize.get("scale") or side, resize.pop("scale_factor", None)
    own = (own, own) if isinstance(own, int) else own
    stretched = tuple(max(round(n * side / max(own)), 1) for n in own)
    resize["scale"] = (side, side) if resize.get("keep_ratio") else stretched
    for step in steps:
        if type_name(step) == "Pad" and step.get("size") and side != max(own):
            step.update(size=None, size_divisor=32)
    return steps


def _resize_in(steps: Steps) -> dict[str, Any]:
    found = [s for s in steps if "Resize" in type_name(s) and type_name(s) != "ResizeToMultiple"]
    if (names := list(map(type_name, found))) not in ([], ["Resize"], ["FixScaleResize"]):
        raise UserError(
            f"A sweep sets the size of one Resize, and the test pipeline has {', '.join(names)}. "
            f"Give --config a config with such a pipeline."
        )
    return found[0] if found else {}


def with_views(steps: Steps, mirrors: bool) -> list[dict[str, Any]]:
    """For ``--tta``. The first view is the plain one, so its labels are as they were."""
    load, *rest, pack = steps
    if "meta_keys" in pack:
        pack = {**pack, "meta_keys": (*pack["meta_keys"], "flip", "flip_direction")}
    sizes = [
        scaled(rest, percent, 100)
        if size_options(rest) or percent == 100
        else [{"type": "Resize", "scale_factor": percent / 100, "keep_ratio": True}, *rest]
        for percent in _VIEW_SIZES
    ]
    flips = [{"type": "RandomFlip", "prob": prob} for prob in (0.0, 1.0)[: 1 + mirrors]]
    views = [{"type": "Compose", "transforms": [*copy.deepcopy(s), dict(pack)]} for s in sizes]
    return [load, {"type": "TestTimeAug", "transforms": [flips, views]}]
