"""Telling which format a folder is in, and which splits it has."""

from dataclasses import dataclass
from pathlib import Path

from mmfractal.errors import UserError, listing

from . import coco, labelme, voc, yolo
from .objects import Annotations
from .tree import UNSPLIT, Readers, Tree

#: Each format's name for people, and what finds its files.
FORMATS = {
    "coco": ("COCO", coco.find),
    "yolo": ("YOLO", yolo.find),
    "voc": ("Pascal VOC", voc.find),
    "labelme": ("LabelMe", labelme.find),
}


@dataclass
class Layout:
    name: str  # a key of FORMATS
    tree: Tree
    readers: Readers

    @property
    def root(self) -> Path:
        return self.tree.root

    @property
    def title(self) -> str:
        return FORMATS[self.name][0]

    @property
    def splits(self) -> list[str]:
        """Those of train, val and test that it has. Files of no split stand in for train."""
        found = {split or "train" for split in self.readers}
        return [split for split in ("train", "val", "test") if split in found]

    def read(self, split: str) -> Annotations:
        """One of ``splits``. Its faults are returned, not raised."""
        found = (self.readers.get(split) or self.readers[UNSPLIT])()
        if split == "train" and {"train", UNSPLIT} <= self.readers.keys():
            for image in self.readers[UNSPLIT]().images:
                found.note("Labelled images that are in no split are left out", image.path)
        return found


def fitting_layouts(root: str | Path) -> dict[str, Layout]:
    """Of every format that has files under ``root``."""
    tree = Tree(root)
    found = {name: find(tree) for name, (_, find) in FORMATS.items()}
    return {name: Layout(name, tree, readers) for name, readers in found.items() if readers}


def find_layout(root: str | Path, name: str | None = None, option: str = "recipe.layout") -> Layout:
    """The one format that fits, or the one called ``name``, which the config's ``option`` gave."""
    if name and name not in FORMATS:
        raise UserError(f"{option} is one of {listing(FORMATS)}, not {name!r}.")
    found = fitting_layouts(root)
    titles = " and ".join(layout.title for layout in found.values())
    choices = " or ".join(f"{option}={each}" for each in found)
    if not found:
        raise UserError(
            f"{root} holds no annotations of a known format: COCO's JSON, YOLO's text files with "
            f"a data.yaml, Pascal VOC's XML or LabelMe's JSON. Point --data-root at the unpacked "
            f"export."
        )
    if name and name not in found:
        raise UserError(
            f"{root} holds no {FORMATS[name][0]} annotations, but {titles} ones. Give "
            f"--cfg-options {choices}."
        )
    if not name and len(found) > 1:
        raise UserError(f"{root} holds {titles} annotations. Choose with --cfg-options {choices}.")
    return found[name] if name else next(iter(found.values()))
