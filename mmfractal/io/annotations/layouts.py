"""Telling which format a folder is in, and which splits it has."""

from pathlib import Path
from typing import NamedTuple

from mmfractal.errors import UserError, listing
from mmfractal.io.samples import Sample, list_advice
from mmfractal.io.tree import Tree

from . import box_table, coco, cvat, labelme, listed, voc, yolo
from .label_files import Readers

#: Each format's name for people, and what finds its files.
FORMATS = {
    "coco": ("COCO", coco.find),
    "yolo": ("YOLO", yolo.find),
    "voc": ("Pascal VOC", voc.find),
    "labelme": ("LabelMe", labelme.find),
    "cvat": ("CVAT", cvat.find),
    "csv": ("CSV", box_table.find),
}
# These often lie beside the files that they were converted to or from.
_SECOND_CHOICES = ("cvat", "csv")


class Layout(NamedTuple):
    root: Path
    title: str
    readers: Readers
    tree: Tree | None = None


def listed_layout(file: Path, samples: list[Sample]) -> Layout:
    return Layout(file, "listed", listed.readers(samples))


def fitting_layouts(tree: Tree, wanted: str | None = None) -> dict[str, Layout]:
    """Of every format that has files in it."""
    found: dict[str, Layout] = {}
    for name, (title, find) in FORMATS.items():
        if (name not in _SECOND_CHOICES or name == wanted or not found) and (readers := find(tree)):
            found[name] = Layout(tree.root, title, readers, tree)
    return found


def find_layout(tree: Tree, name: str | None = None) -> Layout:
    """The one format that fits, or the one that ``recipe.layout`` names."""
    if name and name not in FORMATS:
        raise UserError(f"recipe.layout is one of {listing(FORMATS, 9)}, not {name!r}.")
    root, found = tree.root, fitting_layouts(tree, name)
    titles = " and ".join(layout.title for layout in found.values())
    choices = " or ".join(f"recipe.layout={each}" for each in found)
    if not found:
        raise UserError(
            f"{root} holds no annotations of a known format: COCO's JSON, YOLO's text files with "
            f"a data.yaml, Pascal VOC's or CVAT's XML, LabelMe's JSON, or a CSV with the columns "
            f"filename, class, xmin, ymin, xmax and ymax. Point --data-root at the unpacked "
            f"export. {list_advice('a file in one of those formats')}"
        )
    if name and name not in found:
        raise UserError(
            f"{root} holds no {FORMATS[name][0]} annotations, but {titles} ones. Give "
            f"--cfg-options {choices}."
        )
    if not name and len(found) > 1:
        raise UserError(f"{root} holds {titles} annotations. Choose with --cfg-options {choices}.")
    return found[name] if name else next(iter(found.values()))
