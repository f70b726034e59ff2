"""Class names and base configs, from the files of the installed toolboxes."""

from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from mmfractal.utils.imagenet import CLASS_COUNT, wordnet_ids


def toolbox_values(toolbox: str, file: str) -> dict[str, Any]:
    """What one of its files defines. Importing the toolbox would take seconds, and ``compat``."""
    package: Any = find_spec(toolbox)
    spec: Any = spec_from_file_location("table", Path(package.origin).parent / file)
    spec.loader.exec_module(module := module_from_spec(spec))
    return vars(module)


def imagenet_meta(class_count: int) -> dict[str, Any]:
    """The classes of a model that names none: ImageNet's if it has 1,000, and else unknown."""
    if class_count != CLASS_COUNT:
        return {}
    names = toolbox_values("mmpretrain", "datasets/categories.py")["IMAGENET_CATEGORIES"]
    return {"classes": tuple(names), "folders": wordnet_ids()}


def coco_meta(class_count: int) -> dict[str, Any]:
    """COCO's if it has 80, spelt as in its annotation files."""
    names = toolbox_values("mmdet", "evaluation/functional/class_names.py")["coco_classes"]()
    classes = tuple(name.replace("_", " ") for name in names)
    return {"classes": classes} if class_count == len(classes) else {}


def ade20k_meta(class_count: int) -> dict[str, Any]:
    """ADE20K's if it has 150. In its masks, 0 stands for no label."""
    tables = toolbox_values("mmseg", "utils/class_names.py")
    meta = {"classes": tuple(tables["ade_classes"]()), "palette": tables["ade_palette"]()}
    return meta | {"reduce_zero_label": True} if class_count == len(meta["classes"]) else {}
