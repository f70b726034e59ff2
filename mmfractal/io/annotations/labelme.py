"""LabelMe's JSON, one file for each image."""

import base64
import io
import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmfractal.io.failures import read_errors
from mmfractal.io.tree import Tree

from .label_files import Readers, label_files, read_each
from .objects import (
    CIRCLE,
    Annotations,
    LabelledImage,
    LabelledObject,
    Malformed,
    class_name,
    corners,
    encode,
    rasterise,
)

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_IGNORED, _BACKGROUND = "__ignore__", "_background_"


def find(tree: Tree) -> Readers:
    splits = tree.by_split(label_files(tree, ".json", rb'"shapes"\s*:'))
    return {split: partial(read_each, tree, files, read_file) for split, files in splits.items()}


def read_file(found: Annotations, file: Path, image_of: Callable[[str], str]) -> None:
    with read_errors(file, "LabelMe file"):
        content = json.loads(file.read_bytes())
    shapes, path = content["shapes"], image_of(content.get("imagePath") or "")
    image = found.add_image(path, file, content.get("imageHeight"), content.get("imageWidth"))
    for number, group in _groups(found, shapes, file):
        with found.reading(f"In {file}, shape {number}"):
            name = class_name(group[0].get("label"))
            found.add_object(image, f"{file}, shape {number}", name, *_joined(group, image))
    image.ignored = [each for each in image.objects if each.name == _IGNORED]
    image.objects = [each for each in image.objects if each.name != _IGNORED]


def _groups(found: Annotations, shapes: list[Any], file: Path) -> list[tuple[int, list[Any]]]:
    """Shapes of one label and ``group_id`` are one object. Each comes with its first's number."""
    groups: dict[object, tuple[int, list[Any]]] = {}
    for number, shape in enumerate(shapes, 1):
        label, group = shape.get("label"), shape.get("group_id")
        if shape.get("shape_type") in _WITHOUT_AREA:
            found.note("Points and lines are left out", f"{file}, shape {number}")
        elif label == _BACKGROUND:
            found.note(f"Shapes labelled {label} are left out", f"{file}, shape {number}")
        else:
            key = number if group is None else (label, group)
            groups.setdefault(key, (number, []))[1].append(shape)
    return list(groups.values())


def _joined(group: list[Any], image: LabelledImage) -> tuple[Any, Any]:
    """A box or a mask."""
    painted = [_painted(shape, image) for shape in group if shape.get("shape_type") == "mask"]
    polygons = [_polygon(shape) for shape in group if shape.get("shape_type") != "mask"]
    if len(group) == 1 and group[0].get("shape_type") == "rectangle":
        return [*polygons[0][:2], *polygons[0][4:6]], None
    if not painted:
        return None, polygons
    if polygons := [polygon for polygon in polygons if len(polygon) >= 6]:
        drawn = LabelledObject("", (0, 0, 0, 0), polygons)
        painted.append(rasterise(drawn, image.height, image.width))
    return None, encode(np.logical_or.reduce(painted))


def _polygon(shape: Any) -> list[float]:
    kind = shape.get("shape_type") or "polygon"
    points = np.array([(x, y) for x, y in shape["points"]], float)
    if kind == "rectangle":
        return corners([*points.min(0).tolist(), *points.max(0).tolist()])
    if kind == "circle":
        centre, edge = points
        points = centre + math.dist(centre, edge) * np.stack([CIRCLE.real, CIRCLE.imag], 1)
    elif kind not in ("polygon", "rotation", "oriented_rectangle"):
        raise Malformed(f"has the unknown shape_type {kind}")
    return points.ravel().tolist()


def _painted(shape: Any, image: LabelledImage) -> np.ndarray:
    """bool (H, W), from a PNG of the shape's box."""
    left, top = (int(min(axis)) for axis in zip(*shape["points"], strict=True))
    canvas = Image.new("L", (image.width, image.height))
    try:
        canvas.paste(Image.open(io.BytesIO(base64.b64decode(shape["mask"]))), (left, top))
    except (OSError, Image.DecompressionBombError) as error:
        raise Malformed("has a mask that cannot be decoded") from error
    return np.asarray(canvas) > 0
