"""A CSV with a box in each row, as Roboflow and TensorFlow's tutorials write it."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from mmfractal.errors import UserError, listing
from mmfractal.io.folders import split_named
from mmfractal.io.tables import SPLIT_HEADINGS, TABLE_SUFFIXES, Row, read_table
from mmfractal.io.tree import UNSPLIT, Tree, split_within

from . import coco
from .label_files import Readers, holds

_SIDES = (("xmin", "x1"), ("ymin", "y1"), ("xmax", "x2"), ("ymax", "y2"))
_FILE = ("filename", "file", "image", "imagename", "imageid", "imagepath", "path")
_CLASS = ("class", "classname", "label", "labelname", "category")


def find(tree: Tree) -> Readers:
    splits = defaultdict(list)
    for file in tree.files(*TABLE_SUFFIXES):
        if holds(file, rb"(?i)\bx_?(min|1)\W.*\by_?(max|2)\b(?!.*\bx_?3\b)"):
            try:
                own = list(_rows_by_split(file, tree)[1])
            except UserError:  # reported if it is read, since masks may be chosen
                own = [UNSPLIT]
            for split in own:
                splits[split].append(file)
    return {
        split: partial(coco.read_files, files, tree, partial(as_coco, tree=tree, split=split))
        for split, files in splits.items()
    }


def _rows_by_split(file: Path, tree: Tree | None) -> tuple[Row, dict[str, list[Row]]]:
    """With the headings. A row's own split comes before its file's."""
    first, *rows = read_table(file)
    column = next((n for n, cell in enumerate(first.cells) if cell.lower() in SPLIT_HEADINGS), None)
    rest, found = (
        tree and (tree.split_of(file.parent) or split_within(file.name)),
        defaultdict(list),
    )
    for row in rows:
        own = tree and column is not None and split_named(row.cells[column])
        found[own or rest or UNSPLIT].append(row)
    return first, found


def as_coco(file: Path, tree: Tree | None = None, split: str = UNSPLIT) -> dict[str, Any]:
    """An annotation's id is its line. A row with a file alone is an image without objects."""
    first, rows = _rows_by_split(file, tree)
    headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in first.cells]
    columns = []
    for names in (_FILE, _CLASS, *_SIDES):
        if len(found := [n for n, heading in enumerate(headings) if heading in names]) != 1:
            raise UserError(
                f"{file} needs exactly one column called {' or '.join(names)}. It has "
                f"{listing(first.cells, 20)}."
            )
        columns += found
    images, boxes = dict[str, None](), list[Any]()
    for line, cells in rows[split]:
        image, name, *sides = (cells[column] for column in columns)
        images[image] = None
        if name or any(sides):
            try:
                x1, y1, x2, y2 = (float(side.replace(",", ".")) for side in sides)
            except ValueError:
                raise UserError(f"{file}, line {line}, has {sides} for a box.") from None
            box = [x1, y1, x2 - x1, y2 - y1]
            boxes.append({"id": line, "image_id": image, "category_id": name, "bbox": box})
    if boxes and all(x + w <= 1 and y + h <= 1 for x, y, w, h in (box["bbox"] for box in boxes)):
        raise UserError(f"The boxes of {file} lie between 0 and 1. Give them in pixels.")
    return {
        "images": [{"id": image, "file_name": image} for image in images],
        "categories": [{"id": n, "name": n} for n in sorted({box["category_id"] for box in boxes})],
        "annotations": boxes,
    }
