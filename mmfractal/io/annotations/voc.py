"""Pascal VOC's XML, one file for each image, with the polygons that some tools add to it."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

from mmfractal.io.failures import read_errors
from mmfractal.io.folders import split_named
from mmfractal.io.lists import listed_stems
from mmfractal.io.tree import Tree

from .label_files import Readers, label_files, read_each
from .objects import Annotations, LabelledImage, Malformed, class_name

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def find(tree: Tree) -> Readers:
    files = label_files(tree, ".xml", rb"<annotation[\s>]")
    splits = _listed_splits(tree, files) if files else {}
    listed = {file for members in splits.values() for file in members}
    # The lists leave out the rest of their own folders on purpose.
    passed_over = {file.parent for file in listed} if "train" in splits else set()
    rest = (file for file in files if file not in listed and file.parent not in passed_over)
    for split, members in tree.by_split(rest).items():
        splits.setdefault(split, []).extend(members)
    return {split: partial(read_each, tree, own, read_file) for split, own in splits.items()}


def _listed_splits(tree: Tree, files: Sequence[Path]) -> dict[str, list[Path]]:
    """From ``ImageSets/Main``. A listed file that does not exist is named when it is read."""
    splits: dict[str, list[Path]] = defaultdict(list)
    known = {file.with_suffix(""): file for file in files}
    for folder, names in tree.by_folder(".txt").items():
        labels = folder.parent.parent / "Annotations"
        if folder.parts[-2:] != ("ImageSets", "Main") or labels not in tree.names:
            continue
        lists = {split_named(name[:-4]) or name[:-4]: folder / name for name in names}
        stems = {s: listed_stems(lists[s]) for s in ("train", "val", "test") if s in lists}
        if "train" not in stems and "trainval" in lists:
            held = set(stems.get("val", ()))
            stems["train"] = [stem for stem in listed_stems(lists["trainval"]) if stem not in held]
        for split, listed in stems.items():
            splits[split] += [known.get(labels / s, labels / f"{s}.xml") for s in listed]
    return {split: members for split, members in splits.items() if members}


def read_file(found: Annotations, file: Path, image_of: Callable[[str], str]) -> None:
    with read_errors(file, "VOC annotation file"):
        root = ElementTree.fromstring(file.read_bytes().lstrip())
    path = image_of((root.findtext("filename") or "").strip())
    image = found.add_image(path, file, root.findtext("size/height"), root.findtext("size/width"))
    for number, element in enumerate(root.findall("object"), 1):
        with found.reading(f"In {file}, object {number}"):
            _add_object(found, image, f"{file}, object {number}", element, root)


def _add_object(
    found: Annotations,
    image: LabelledImage,
    place: str,
    element: ElementTree.Element,
    root: ElementTree.Element,
) -> None:
    if _is_set(element, "deleted"):
        return
    # The challenge counts pixels from 1, and Roboflow their edges. Other tools count edges from 0.
    source = (root.findtext("source/database") or "").lower()
    shift = int("roboflow" in source)
    first = int(shift or re.search(r"voc\s?20\d\d", source) is not None)
    polygons = [
        [float(c.text or "") - shift for c in polygon.iter() if re.fullmatch(r"[xy]\d*", c.tag)]
        for polygon in element.findall("polygon")
    ]
    box = None
    if (sides := element.find("bndbox")) is not None:
        if absent := [side for side in _SIDES if not sides.findtext(side)]:
            raise Malformed(f"has no {absent[0]}")
        x1, y1, x2, y2 = (float(sides.findtext(side, "")) for side in _SIDES)
        box = x1 - first, y1 - first, x2 - shift, y2 - shift
    elif not polygons:
        raise Malformed("has neither a bndbox nor a polygon")
    name = class_name(element.findtext("name"))
    found.add_object(image, place, name, box, polygons, is_crowd=_is_set(element, "difficult"))


def _is_set(element: ElementTree.Element, flag: str) -> bool:
    return (element.findtext(flag) or "").strip().lower() in ("1", "true")
