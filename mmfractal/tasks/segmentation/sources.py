"""An export of masks or of outlines, as its samples and its classes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmfractal.checkpoints.toolbox_tables import ade20k_meta, toolbox_values
from mmfractal.data.annotated import AnnotatedSamples
from mmfractal.data.class_table import distinct
from mmfractal.data.sample_list import SampleList, found_once
from mmfractal.data.splits import HoldOut, evenly
from mmfractal.errors import UserError, listing
from mmfractal.io.annotations import fitting_layouts, listed_layout
from mmfractal.io.folders import IMAGE_SUFFIXES
from mmfractal.io.legends import IGNORED_NAMES, Legend, LegendEntry, find_legend
from mmfractal.io.pairing import Pairing, Reading
from mmfractal.io.samples import Sample, is_list, list_advice, read_samples
from mmfractal.io.split_lists import as_released, with_listed_splits
from mmfractal.io.tree import Tree

_VOC_BORDER = (224, 224, 192)
_VOC_MASKS = "segmentationclass"
_BACKGROUNDS = ("background", "_background_", "__background__")
#: The tools that recipe.layout may name, and what their masks are called.
_TOOLS = {"mmseg": "ann_dir", "voc": _VOC_MASKS, "roboflow": "mask"}
_LISTS = ("imagesets/segmentation/*", "splits/*")


class MaskFiles(SampleList):
    """Each label is a mask."""

    def masks(self, *splits: str) -> list[Path]:
        """Of those stored splits, or of all."""
        samples = (sample for split in splits or self.splits for sample in self.stored(split))
        return [Path(sample.label) for sample in samples if not sample.fault]

    def _folders(self, split: str) -> list[Path]:
        """From its masks' own folder up to the root, or for a list, up to where all files lie."""
        for sample in [sample for sample in self.stored(split) if not sample.fault][:1]:
            folders = Path(sample.label).parents
            if self.tree:
                return [folder for folder in folders if folder.is_relative_to(self.root)]
            shared = [Path(sample.images[0]).is_relative_to(folder) for folder in folders]
            return list(folders)[: shared.index(True) + 2 if any(shared) else 1]
        return []

    @property
    def border(self) -> tuple[int, int, int] | None:
        """The colour of the unlabelled rim around VOC's objects."""
        names = (folder.name.lower() for folder in self._folders(self.splits[0]))
        return _VOC_BORDER if any(name.startswith(_VOC_MASKS) for name in names) else None

    def legend(self, split: str) -> Legend | None:
        """The split's own, or else another split's. ADE20K's and VOC's classes need no file."""
        folders = [f for each in (self.home(split), *self.splits) for f in self._folders(each)]
        if legend := find_legend(*folders):
            return legend
        if any((folder / "objectInfo150.txt").is_file() for folder in folders):
            meta = ade20k_meta(150)
            legend = _table("ADE20K's classes", meta["classes"], meta["palette"], first=1)
            return replace(legend, entries=[*legend.entries, LegendEntry("ignored", 0, (0, 0, 0))])
        tables = toolbox_values("mmseg", "utils/class_names.py") if self.border else {}
        if tables and any(_has_objects_of(f, tables["voc_classes"]()) for f in folders[1:2]):
            return _table("Pascal VOC's classes", tables["voc_classes"](), tables["voc_palette"]())
        return None


def _has_objects_of(folder: Path, classes: Sequence[str]) -> bool:
    """People put their own data under VOC's names, so only its box annotations tell."""
    texts = (file.read_bytes() for file in evenly(sorted(folder.glob("Annotations/*.xml")), 200))
    names = {n for text in texts for n in re.findall(rb"<object>\s*<name>([^<]*)", text)}
    return 2 * len(names) >= len(classes) - 1 and names <= set(map(str.encode, classes))


def _table(source: str, names: Sequence[str], colours: Sequence[Any], first: int = 0) -> Legend:
    rows = enumerate(zip(names, colours, strict=True), first)
    return Legend(
        source, [LegendEntry(name.strip(), n, tuple(colour)) for n, (name, colour) in rows]
    )


class Outlines(AnnotatedSamples):
    """The polygons and run lengths of a detection format. What none covers is background."""

    def exist(self) -> bool:
        """Boxes alone do not say where an object's pixels are."""
        splits = map(self.annotations, reversed(self.splits))  # the largest last
        return any(found.mask for split in splits for found in split.objects())

    def classes(self) -> list[str]:
        names = distinct(name for s in self.splits for name in self.annotations(s).classes)
        first = next((name for name in names if name.lower() in _BACKGROUNDS), _BACKGROUNDS[0])
        return [first, *(n for n in names if n != first and n.lower() not in IGNORED_NAMES)]


def background_label(classes: Sequence[str]) -> int:
    names = [str(name).lower() for name in classes]
    return next((label for label, name in enumerate(names) if name in _BACKGROUNDS), 0)


def open_export(
    data_root: str | Path, layout: Any = None, rule: HoldOut = "groups"
) -> MaskFiles | Outlines:
    """The one reading that fits, or the one that ``recipe.layout`` names."""
    if is_list(data_root):
        samples = read_samples(data_root)
        if not any(sample.label.lower().endswith(IMAGE_SUFFIXES) for sample in samples):
            return Outlines(listed_layout(Path(data_root), samples))
        samples = [s._replace(fault=s.fault or _unlabelled(s, data_root)) for s in samples]
        return MaskFiles(Path(data_root), "the images and masks", samples)
    words = list(map(str, layout if isinstance(layout, list | tuple) else filter(None, [layout])))
    tree, is_old = Tree(data_root), rule == "files"
    return found_once(tree, ("masks", *words, is_old), lambda: _find(tree, words, is_old))


def _unlabelled(sample: Sample, file: object) -> str:
    return "" if sample.label else f"{file} has no mask for {sample.images[0]}."


def _find(tree: Tree, words: list[str], is_old: bool) -> MaskFiles | Outlines:
    pairing, wanted = Pairing(tree), words[0] if words else None
    readings = pairing.readings()
    if is_old:
        tree.keep_plain_splits()
    objects = {name: Outlines(each) for name, each in fitting_layouts(tree, wanted).items()}
    chosen = _named(readings, wanted) if wanted else []
    if not chosen and wanted in objects and objects[wanted].exist():
        return objects[wanted]
    outlines = {} if chosen else {name: each for name, each in objects.items() if each.exist()}
    if not wanted:  # VOC keeps its instances beside the classes, and predict its own masks
        own = [reading for reading in readings if reading.masks.name != "predicted_masks"]
        chosen = _named(readings, "voc") or own or readings
    if chosen and not outlines and not pairing.compete(chosen):
        apart = [r for r in readings if r not in chosen and not pairing.compete([*chosen, r])]
        return _mask_files(tree, pairing, chosen + apart, readings, words[1:], is_old)
    if len(outlines) == 1 and not readings and not wanted:
        return next(iter(outlines.values()))
    if names := [*dict.fromkeys(reading.masks.name for reading in chosen or readings), *outlines]:
        lacks = f"nothing for recipe.layout={wanted}, but " if wanted and not chosen else ""
        raise UserError(
            f"{tree.root} holds {lacks}these kinds of labels: {listing(names, 9)}. Choose with "
            f"--cfg-options {' or '.join(f'recipe.layout={name}' for name in names)}."
        )
    for boxes in objects.values():
        faults = [fault for split in boxes.splits for fault in boxes.annotations(split).faults]
        raise UserError(
            faults[0]
            if faults
            else f"The {boxes.title} in {tree.root} have only boxes. Export polygons or masks, or "
            f"use the recipe detect."
        )
    is_cvat = (tree.root / "SegmentationClass").is_dir()
    hint = " In CVAT, export with 'Save images' turned on." if is_cvat else ""
    raise UserError(
        f"{tree.root} holds neither masks that are named after images, nor the polygons of COCO, "
        f"YOLO or LabelMe. Its folders are {listing(tree.children[tree.root]) or 'none'}.{hint} "
        f"{list_advice('the file of a mask or of polygons')}"
    )


def _named(readings: list[Reading], word: str) -> list[Reading]:
    word = _TOOLS.get(word, word).lower()
    exact = [reading for reading in readings if reading.masks.name == word]
    return exact or [reading for reading in readings if word.rstrip("s") in reading.masks.name]


def _mask_files(
    tree: Tree,
    pairing: Pairing,
    chosen: list[Reading],
    readings: list[Reading],
    image_names: list[str],
    is_old: bool,
) -> MaskFiles:
    samples = []
    for masks, kinds in chosen:
        images = [kind for kind in kinds if kind.name in image_names] or kinds
        if len(images) > 1:
            options = (f"recipe.layout={masks.name},{kind.name}" for kind in images)
            raise UserError(
                f"The masks in {tree.root} fit several kinds of images. Choose with --cfg-options "
                f"{' or '.join(options)}."
            )
        samples += pairing.samples(Reading(masks, images), readings)
    paired = {file for s in samples if not s.fault for file in (*s.images, s.label)}
    samples = [s for s in samples if not s.fault or paired.isdisjoint((*s.images, s.label))]
    samples = as_released(tree.root, samples, depth=2) if is_old else samples
    is_voc = bool(_named(chosen, "voc"))  # most of whose images have no mask
    samples = with_listed_splits(tree, samples, _LISTS, is_old, needs_masks=not is_voc)
    names = listing(reading.masks.name for reading in chosen)
    return MaskFiles(tree.root, f"images with {names}", samples, tree)
