"""CVAT's own XML, "CVAT for images": one file for a task, or for all subsets of a project."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from mmfractal.errors import UserError
from mmfractal.io.failures import read_errors
from mmfractal.io.folders import split_named
from mmfractal.io.tree import Tree, split_within, stem_of
from mmfractal.utils.limits import check_decodable

from . import coco
from .label_files import Readers, holds, image_stems
from .objects import CIRCLE, corners, encode


def find(tree: Tree) -> Readers:
    splits, stems = defaultdict(list), image_stems(tree)
    for file in tree.files(".xml"):
        if stem_of(file.name) not in stems and holds(file, rb"<annotations[\s>]"):
            for split in {_split_of(tree, file, image) for image in _parsed(file).iter("image")}:
                splits[split].append(file)
    return {
        split: partial(coco.read_files, files, tree, partial(as_coco, tree=tree, split=split))
        for split, files in splits.items()
    }


def _parsed(file: Path) -> ElementTree.Element:
    with read_errors(file, "CVAT annotation file"):
        return ElementTree.fromstring(file.read_bytes().lstrip())


def _split_of(tree: Tree, file: Path, image: ElementTree.Element) -> str:
    stated = split_named(image.get("subset", ""))
    return stated or tree.split_of(file.parent) or split_within(file.name)


def as_coco(file: Path, tree: Tree | None = None, split: str = "") -> dict[str, Any]:
    """Given a tree, only the images of that split."""
    root, images, entries, skipped = _parsed(file), list[Any](), list[Any](), list[str]()
    for number, image in enumerate(root.iter("image")):
        if tree and _split_of(tree, file, image) != split:
            continue
        name, size = image.attrib["name"], {k: int(image.attrib[k]) for k in ("height", "width")}
        check_decodable(name, size["width"], size["height"])
        # A project keeps each subset's images in a folder of its own.
        if (file.parent / "images" / (inner := f"{image.get('subset')}/{name}")).is_file():
            name = inner
        images.append({"id": number, "file_name": name, **size})
        for shape in image:
            if outline := _outline(shape, **size):
                entries.append({"image_id": number, "category_id": shape.get("label"), **outline})
            elif shape.tag != "tag":
                skipped.append(f"{file}, a {shape.tag} of {name}")
    if root.find("track") is not None:
        raise UserError(f"{file} holds a video's tracks. Export it as 'CVAT for images'.")
    used = dict.fromkeys(entry["category_id"] for entry in entries)
    listed = dict.fromkeys(name.text for name in root.findall("meta//label/name"))
    categories = [{"id": name, "name": name} for name in listed | used]
    return {"images": images, "annotations": entries, "categories": categories, "skipped": skipped}


def _outline(shape: ElementTree.Element, height: int, width: int) -> dict[str, Any] | None:
    """COCO's entry for its box or mask, if it has an area."""

    def numbers(*names: str) -> list[float]:
        return [float(shape.attrib[name]) for name in names]

    turn = np.exp(1j * np.radians(float(shape.get("rotation", 0))))
    if shape.tag == "polygon":
        return {coco.MASK_KEY: [shape.attrib["points"].replace(";", ",").split(",")]}
    if shape.tag == "mask":  # runs of 0 and 1 along the rows of its box
        left, top, columns, rows = map(int, numbers("left", "top", "width", "height"))
        runs = np.array(shape.attrib["rle"].split(","), int)
        pixels = np.zeros((height, width), bool)
        box = pixels[top : top + rows, left : left + columns]
        if runs.sum() != box.size:
            raise ValueError("a mask's runs do not fill its box")
        box[:] = np.repeat(np.arange(len(runs)) % 2, runs).reshape(box.shape)
        return {coco.MASK_KEY: encode(pixels)}
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        points = complex(x, y) + turn * (across * CIRCLE.real + 1j * down * CIRCLE.imag)
    elif shape.tag == "box":
        x1, y1, x2, y2 = sides = numbers("xtl", "ytl", "xbr", "ybr")
        if turn == 1:
            return {"bbox": [x1, y1, x2 - x1, y2 - y1]}
        points = np.array(corners(sides)).view(complex)
        points = points.mean() + turn * (points - points.mean())
    else:
        return None
    return {coco.MASK_KEY: [points.view(float).tolist()]}
