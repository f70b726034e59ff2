"""A CSV with a box in each row, as Roboflow and TensorFlow's tutorials write it."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from mmfractal.errors import UserError, listing
from mmfractal.io.tables import TABLE_SUFFIXES, read_table
from mmfractal.io.tree import Tree, split_within

from . import coco
from .label_files import Readers, holds

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_FILE = ("filename", "file", "image", "imagename", "imageid", "imagepath", "path")
_CLASS = ("class", "classname", "label", "labelname", "category")


def find(tree: Tree) -> Readers:
    splits = defaultdict(list)
    for file in tree.files(*TABLE_SUFFIXES):
        if holds(file, rb"(?i)x_?min\W.*y_?max"):
            splits[tree.split_of(file.parent) or split_within(file.name)].append(file)
    return {s: partial(coco.read_files, files, tree.root, as_coco) for s, files in splits.items()}


def as_coco(file: Path) -> dict[str, Any]:
    """An annotation's id is its line. A row with a file alone is an image without objects."""
    first, *rows = read_table(file)
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in first.cells]
    columns = []
    for names in (_FILE, _CLASS, *zip(_SIDES)):
        if len(found := [n for n, heading in enumerate(headings) if heading in names]) != 1:
            raise UserError(
                f"{file} needs exactly one column called {' or '.join(names)}. It has "
                f"{listing(first.cells, 20)}."
            )
        columns += found
    images, boxes = dict[str, None](), list[Any]()
    for line, cells in rows:
        image, name, *sides = (cells[column] for column in columns)
        images[image] = None
        if name or any(sides):
            try:
                x1, y1, x2, y2 = (float(side.replace(",", ".")) for side in sides)
            except ValueError:
                raise UserError(f"{file}, line {line}, has {sides} for a box.") from None
            box = [x1, y1, x2 - x1, y2 - y1]
            boxes.append({"id": line, "image_id": image, "category_id": name, "bbox": box})
    return {
        "images": [{"id": image, "file_name": image} for image in images],
        "categories": [{"id": n, "name": n} for n in sorted({box["category_id"] for box in boxes})],
        "annotations": boxes,
    }
