"""An export of masks or of outlines, as its splits, its classes and its samples."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from mmfractal.checkpoints.toolbox_tables import ade20k_meta, toolbox_values
from mmfractal.data.annotated import AnnotatedSplits
from mmfractal.data.checks import refuse_unmatched
from mmfractal.data.splits import HoldOut, share_of
from mmfractal.errors import UserError, listing
from mmfractal.io.annotations import FORMATS, Layout, fitting_layouts
from mmfractal.io.folders import existing_folder, split_named, subfolders
from mmfractal.io.legends import IGNORED_NAMES, Legend, LegendEntry, find_legend
from mmfractal.io.mask_layouts import MASK_LAYOUTS, MaskedImage, MaskLayout, mask_layouts

_VOC_BORDER = (224, 224, 192)
_BACKGROUNDS = ("background", "_background_", "__background__")


class MaskFiles:
    """Without ``val``, a fifth of ``train`` is held out. Without ``test``, ``val`` serves."""

    def __init__(self, layout: MaskLayout, rule: HoldOut) -> None:
        self.rule = rule
        self.layout, self.title, self.stored_splits = layout, layout.title, list(layout.splits)
        self.holds_out = "train" in layout.splits and "val" not in layout.splits
        #: The colour of the unlabelled rim around VOC's objects.
        self.border = _VOC_BORDER if layout.name == "voc" else None
        self._stored = cache(lambda split: layout.splits[split].pairs())  # each is listed once

    def serving(self, split: str) -> str:
        """The split that is read when ``split`` is asked for."""
        return "val" if split == "test" and split not in self.layout.splits else split

    def _home(self, split: str) -> str:
        home = "train" if self.holds_out and split == "val" else split
        if home not in self.layout.splits:
            only = " and ".join(self.layout.splits)
            raise UserError(f"{self.layout.root} has no {split} split, only {only}.")
        return home

    def _pairs(self, split: str) -> list[MaskedImage]:
        pairs = self._stored(self._home(split))
        if not self.holds_out or split == "test":
            return pairs
        return share_of(pairs, split, self.rule, lambda p: (str(p.image),), lambda p: p.stem)

    def count(self, split: str) -> int:
        return sum(bool(pair.image and pair.mask) for pair in self._pairs(split))

    def every_mask(self) -> list[Path]:
        pairs = (pair for split in self.layout.splits for pair in self._stored(split))
        return [pair.mask for pair in pairs if pair.image and pair.mask]

    def files(self, split: str) -> list[tuple[Path, Path]]:
        """Each image with its mask. One without the other is a fault."""
        pairs, folders = self._pairs(split), self.layout.splits[self._home(split)]
        for kind, folder in (("image", folders.images), ("mask", folders.masks)):
            missing = [pair.stem for pair in pairs if not getattr(pair, kind)]
            refuse_unmatched(folder, kind, missing)
        return [(pair.image, pair.mask) for pair in pairs if pair.image and pair.mask]

    def legend(self, split: str) -> Legend | None:
        """The split's own, or else another split's. ADE20K's and VOC's classes need no file."""
        splits = (self._home(split), *self.layout.splits)
        if legend := find_legend(*(f for s in splits for f in self.layout.legend_folders(s))):
            return legend
        if (self.layout.root / "objectInfo150.txt").is_file():
            meta = ade20k_meta(150)
            legend = _table("ADE20K's classes", meta["classes"], meta["palette"], first=1)
            return replace(legend, entries=[*legend.entries, LegendEntry("ignored", 0, (0, 0, 0))])
        if self.layout.name == "voc" and self._is_voc_itself(splits[0]):
            tables = toolbox_values("mmseg", "utils/class_names.py")
            return _table("Pascal VOC's classes", tables["voc_classes"](), tables["voc_palette"]())
        return None

    def _is_voc_itself(self, split: str) -> bool:
        """People put their own data in a folder called VOC2012, so only the files' names tell."""
        return all(re.fullmatch(r"20\d\d_\d{6}", pair.stem) for pair in self._stored(split))


def _table(source: str, names: Sequence[str], colours: Sequence[Any], first: int = 0) -> Legend:
    rows = enumerate(zip(names, colours, strict=True), first)
    return Legend(
        source, [LegendEntry(name.strip(), n, tuple(colour)) for n, (name, colour) in rows]
    )


class Outlines(AnnotatedSplits):
    """The polygons and run lengths of a detection format. What none covers is background."""

    def __init__(self, layout: Layout, rule: HoldOut) -> None:
        super().__init__(layout)
        self.rule = rule
        self.title, self.stored_splits = f"{layout.title} outlines", layout.splits

    def count(self, split: str) -> int:
        return len(self.read(split, self.rule).images)

    def exist(self) -> bool:
        """Boxes alone do not say where an object's pixels are."""
        splits = map(self.stored, reversed(self.layout.splits))  # the largest last
        return any(found.mask for split in splits for found in split.objects())

    def classes(self) -> list[str]:
        names = dict.fromkeys(n for s in self.layout.splits for n in self.stored(s).classes)
        first = next((name for name in names if name.lower() in _BACKGROUNDS), _BACKGROUNDS[0])
        return [first, *(n for n in names if n != first and n.lower() not in IGNORED_NAMES)]


def background_label(classes: Sequence[str]) -> int:
    names = [str(name).lower() for name in classes]
    return next((label for label, name in enumerate(names) if name in _BACKGROUNDS), 0)


def open_export(
    data_root: str | Path, name: str | None = None, rule: HoldOut = "groups"
) -> MaskFiles | Outlines:
    """The one format that fits, or the one that ``recipe.layout`` names."""
    if name and name not in (names := dict.fromkeys([*MASK_LAYOUTS, *FORMATS])):
        raise UserError(f"recipe.layout is one of {listing(names, 20)}, not {name!r}.")
    root = existing_folder(data_root)
    fits = (layouts for folder in _inwards(root) if (layouts := mask_layouts(folder)))
    found: dict[str, Any] = {layout.name: MaskFiles(layout, rule) for layout in next(fits, [])}
    if name in found:
        return found[name]
    objects = {
        k: Outlines(v, rule) for k, v in fitting_layouts(root, name).items() if k not in found
    }
    if name in objects and objects[name].exist():
        return objects[name]
    found |= {key: outlines for key, outlines in objects.items() if outlines.exist()}
    if len(found) == 1 and not name:
        return next(iter(found.values()))
    if found:
        lacks = f"nothing for recipe.layout={name}, but " if name else ""
        choices = " or ".join(f"recipe.layout={key}" for key in found)
        raise UserError(
            f"{root} holds {lacks}{', and '.join(each.title for each in found.values())}. Choose "
            f"with --cfg-options {choices}."
        )
    if boxes := next(iter(objects.values()), None):
        faults = [fault for split in boxes.stored_splits for fault in boxes.stored(split).faults]
        raise UserError(
            faults[0]
            if faults
            else f"The {boxes.layout.title} annotations in {root} have only boxes. Export polygons "
            f"or masks, or use the recipe detect."
        )
    holds = f" Its folders are {listing(folders)}." if (folders := subfolders(root)) else ""
    raise UserError(
        f"{root} holds no masks in a known layout: images/ with masks/, img_dir/ with ann_dir/, "
        f"JPEGImages/ with SegmentationClass/, images beside their *_mask.png, or the polygons of "
        f"COCO, YOLO or LabelMe. Point --data-root at the unpacked export.{holds}"
    )


def _inwards(root: Path) -> Iterator[Path]:
    """Archives wrap their content in a folder or two, as in ``VOCdevkit/VOC2012``."""
    for _ in range(3):
        yield root
        names = subfolders(root)
        if len(names) != 1 or split_named(names[0]):
            return
        root /= names[0]
