"""Telling which format a folder is in, and which splits it has."""

from dataclasses import dataclass
from pathlib import Path

from mmfractal.errors import UserError, listing

from . import box_table, coco, cvat, labelme, voc, yolo
from .objects import Annotations
from .tree import UNSPLIT, Readers, Tree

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


def fitting_layouts(root: str | Path, wanted: str | None = None) -> dict[str, Layout]:
    """Of every format that has files under ``root``."""
    tree, found = Tree(root), dict[str, Layout]()
    for name, (_, find) in FORMATS.items():
        if (name not in _SECOND_CHOICES or name == wanted or not found) and (readers := find(tree)):
            found[name] = Layout(name, tree, readers)
    return found


def find_layout(root: str | Path, name: str | None = None, option: str = "recipe.layout") -> Layout:
    """The one format that fits, or the one called ``name``, which the config's ``option`` gave."""
    if name and name not in FORMATS:
        raise UserError(f"{option} is one of {listing(FORMATS)}, not {name!r}.")
    found = fitting_layouts(root, name)
    titles = " and ".join(layout.title for layout in found.values())
    choices = " or ".join(f"{option}={each}" for each in found)
    if not found:
        raise UserError(
            f"{root} holds no annotations of a known format: COCO's JSON, YOLO's text files with "
            f"a data.yaml, Pascal VOC's or CVAT's XML, LabelMe's JSON, or a CSV with the columns "
            f"filename, class, xmin, ymin, xmax and ymax. Point --data-root at the unpacked export."
        )
    if name and name not in found:
        raise UserError(
            f"{root} holds no {FORMATS[name][0]} annotations, but {titles} ones. Give "
            f"--cfg-options {choices}."
        )
    if not name and len(found) > 1:
        raise UserError(f"{root} holds {titles} annotations. Choose with --cfg-options {choices}.")
    return found[name] if name else next(iter(found.values()))
