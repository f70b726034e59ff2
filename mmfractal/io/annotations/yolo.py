"""YOLO's text files of boxes or polygons, one for each image, and the file of their classes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import yaml

from mmfractal.errors import UserError, listing
from mmfractal.io.failures import read_errors
from mmfractal.io.folders import IMAGE_SUFFIXES, find_images, is_stray, split_named, subfolders
from mmfractal.io.lists import listed_classes, read_lines
from mmfractal.io.tree import UNSPLIT, Tree, stem_of

from .label_files import Namesakes, Readers, as_on_disk, holds, image_stems, no_image
from .objects import Annotations, LabelledImage, Malformed, class_name, rasterise
from .outlines import single_polygon

_CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_MANY_BACKGROUNDS, _PROBES = 10, 20
_BOX = rb"\A\W*\d+( +-?[\d.]+){4}"
_YAML = (".yaml", ".yml")
_NOT_LABELS = re.compile(r"classes|labels|readme.*|licen[cs]e|default", re.IGNORECASE)
_LINE = "A line is `class x y width height` or `class x1 y1 x2 y2 x3 y3 ...`"
_LOWEST, _HIGHEST = -1, 2  # of coordinates, which may leave the image


@dataclass
class _Legend:
    file: Path
    names: dict[int, str]
    settings: dict[str, Any] = field(default_factory=dict)
    #: The folder of labels of each folder of images.
    labels: dict[Path, Path] = field(default_factory=dict)


def find(tree: Tree) -> Readers:
    """A faulty description is reported when it is read, since another format may be chosen."""
    legends = tree.files(*_YAML, *_CLASS_LISTS)
    if not _descriptions(legends) and image_stems(tree).isdisjoint(
        map(stem_of, _label_names(tree))
    ):
        return {}
    try:
        legend = _read_legend(legends, tree.root)
        splits = _stated_splits(legend, tree.root)
        legend.labels = _labelled_folders(tree)
    except UserError as error:
        return {UNSPLIT: partial(Annotations, faults=[str(error)])}
    found: Readers = {s: partial(_read_stated, legend, paths, s) for s, paths in splits.items()}
    stated = [path for paths in splits.values() for path in paths]
    if all(path.is_dir() for path in stated):  # a list leaves images out on purpose
        tops, rest = [path.resolve() for path in stated], defaultdict[str, list[Path]](list)
        tops += [tree.root.resolve() / "runs"]  # where Ultralytics puts its predictions
        for folder in legend.labels:
            if not any(map(folder.resolve().is_relative_to, tops)):
                split = UNSPLIT if (own := tree.split_of(folder)) in splits else own
                rest[split] += (folder / name for name in _names_in(folder, *IMAGE_SUFFIXES))
        found |= {split: partial(_read, legend, images) for split, images in rest.items()}
    return found


def _labelled_folders(tree: Tree) -> dict[Path, Path]:
    """The labels of each folder of images: where they usually are, or else its namesakes'."""
    usual = {folder: _label_folder(folder) for folder in tree.by_folder(*IMAGE_SUFFIXES)}
    found = {at: own for at, own in usual.items() if not all(map(_is_no_label, _label_files(own)))}
    others = {at: names for at, names in tree.by_folder(".txt").items() if at not in found.values()}
    if not others or found == usual:
        return found
    images, claims = Namesakes(tree), defaultdict(list)
    for folder, names in others.items():
        files = (folder / name for name in names if images.has(name))
        if probe := next((file for file in islice(files, _PROBES) if holds(file, _BOX)), None):
            with suppress(UserError):
                claims[Path(images.image_of(probe, "")).parent].append(folder)
    for folder in usual.keys() - found.keys():
        if len(own := claims[Path(os.path.normpath(folder))]) > 1:
            raise UserError(f"{listing(own)} could each label {folder}. Call one `labels`.")
        found |= {folder: own[0]} if own else {}
    return dict(sorted(found.items()))


def _label_names(tree: Tree) -> Iterator[str]:
    """Text files beside images may be captions, so those need a list of classes too."""
    has_list = any(name in _CLASS_LISTS for names in tree.names.values() for name in names)
    for folder, names in tree.by_folder(".txt").items():
        if has_list or "labels" in map(str.lower, folder.relative_to(tree.root).parts):
            yield from names


def _descriptions(files: Iterable[Path]) -> list[Path]:
    files = (file for file in files if file.suffix.lower() in _YAML)
    return [f for f in files if f.name == "data.yaml" or holds(f, rb"(?m)^\W*names\W?\s*:")]


def legend_above(folder: Path) -> _Legend:
    """The nearest to a folder of labels."""
    for place in (folder := folder.absolute(), *folder.parents):
        files = [place / name for name in _names_in(place, *_YAML, *_CLASS_LISTS)]
        if _descriptions(files) or any(file.name in _CLASS_LISTS for file in files):
            return _read_legend(files, place)
    return _read_legend([], folder)


def _read_legend(candidates: list[Path], root: Path) -> _Legend:
    if files := _descriptions(candidates):
        depth = min(len(file.parts) for file in files)
        files = [file for file in files if len(file.parts) == depth]
        if len(files := [file for file in files if file.stem == "data"] or files) > 1:
            raise UserError(
                f"{listing(files)} each describe a YOLO data set. Point --data-root at the folder "
                f"of one, and name it data.yaml."
            )
        return _read_description(files[0])
    if not (files := [file for file in candidates if file.name in _CLASS_LISTS]):
        raise UserError(
            f"{root} has YOLO labels, but nothing names their classes. Add a data.yaml such as "
            f"`names: [cat, dog]`."
        )
    first, *others = (list(map(class_name, listed_classes(file))) for file in files)
    if any(names != first for names in others):
        raise UserError(f"{listing(files)} list different classes. Make them the same.")
    return _Legend(files[0], dict(enumerate(first)))


def _read_description(file: Path) -> _Legend:
    with read_errors(file, "YOLO description"):
        # This loader leaves all as text: `no` and `007` are class names.
        settings = yaml.load(file.read_text(encoding="utf-8-sig"), yaml.BaseLoader)
        names = settings.get("names") if isinstance(settings, dict) else None
        if not names or isinstance(names, str):
            raise ValueError("it needs a list of classes, such as `names: [cat, dog]`")
        if int(settings.get("nc") or len(names)) != len(names):
            raise ValueError(f"its nc is {settings['nc']}, but it has {len(names)} names")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return _Legend(
            file, dict(sorted((int(n), class_name(name)) for n, name in pairs)), settings
        )


def _stated_splits(legend: _Legend, root: Path) -> dict[str, list[Path]]:
    """The folders and lists of images. Roboflow also states splits that it did not export."""
    base, splits = legend.file.parent, dict[str, list[Path]]()
    top = base / (stated := str(legend.settings.get("path") or ""))
    bases = [base, root, _existing(stated, [base, root], base)]
    for key, value in legend.settings.items():
        if not (split := split_named(key)) or value in ("", "null", "~"):
            continue
        entries = list(map(str, value if isinstance(value, list) else [value]))
        paths = [_existing(entry, bases, top) for entry in entries]
        if all(path.exists() for path in paths):
            splits[split] = paths
        elif split == "train" or any(path.exists() for path in paths):
            absent = next(e for e, path in zip(entries, paths, strict=True) if not path.exists())
            raise UserError(f"{legend.file} gives {absent} for {key}, which does not exist.")
    # A split that repeats the training images would score what was learnt by heart.
    return {s: paths for s, paths in splits.items() if s == "train" or paths != splits.get("train")}


def _existing(entry: str, bases: Sequence[Path], top: Path) -> Path:
    """Paths are often those of another machine, so the longest end that exists counts."""
    written = PureWindowsPath(entry)  # which splits at either slash
    parts = [part for part in written.parts if part not in ("..", written.anchor)]
    named = [index for index, part in enumerate(parts) if split_named(part)]
    for start in range(named[-1] + 1 if named else len(parts)):
        for base in bases:
            if (path := base.joinpath(*parts[start:])).exists():
                return path
    return Path(os.path.normpath(top / written.as_posix()))


def _read_stated(legend: _Legend, paths: Sequence[Path], split: str) -> Annotations:
    images, folders = [], []
    for path in paths:
        if path.is_dir():
            images += find_images(path)
            folders += _with_subfolders(path)
        else:
            bases, lines = [path.parent, legend.file.parent], read_lines(path)
            listed = [line.replace("\\", "/").rpartition("/") for line in lines]
            real = {at: _existing(at, bases, path.parent) for at in {at for at, _, _ in listed}}
            images += [Path(as_on_disk(str(real[at] / name))) for at, _, name in listed]
    found = _read(legend, list(dict.fromkeys(images)), folders)
    if split != "test" and found.images and not any(image.source for image in found.images):
        found.faults.append(
            f"No image of {listing(paths)} has a label file. Label them, or remove {split} from "
            f"{legend.file}."
        )
    return found


def _with_subfolders(folder: Path) -> list[Path]:
    """Those that its labels have, whether or not the images do."""
    labels = _label_folder(folder)
    return [folder / Path(inner).relative_to(labels) for inner, _, _ in os.walk(labels)]


def _label_folder(images: Path) -> Path:
    """``labels`` in place of the innermost ``images``, or else the images' own folder."""
    for folder in (images, *images.parents):
        if folder.name.lower() in ("images", "jpegimages") and folder.parent.is_dir():
            for name in subfolders(folder.parent):
                if name.lower() == "labels":
                    mirror = folder.with_name(name) / images.relative_to(folder)
                    return mirror if mirror.is_dir() else images
    return images / "labels" if (images / "labels").is_dir() else images


def _names_in(folder: Path, *suffixes: str) -> list[str]:
    names = sorted(os.listdir(folder)) if folder.is_dir() else []  # noqa: PTH208
    return [name for name in names if name.lower().endswith(suffixes) and not is_stray(name)]


def _is_no_label(stem: str) -> bool:
    return bool(_NOT_LABELS.fullmatch(stem) or split_named(stem))


def _label_files(folder: Path) -> dict[str, str]:
    return {stem_of(name): name for name in _names_in(folder, ".txt")}


def _read(legend: _Legend, images: Sequence[Path], folders: Sequence[Path] = ()) -> Annotations:
    found = Annotations(list(dict.fromkeys(legend.names.values())))
    by_folder: dict[Path, list[Path]] = defaultdict(list, {folder: [] for folder in folders})
    for path in images:
        by_folder[path.parent].append(path)
    taken = {legend.labels.get(folder) for folder, paths in by_folder.items() if paths}
    for folder, paths in by_folder.items():
        labels = _label_files(label_folder := legend.labels.get(folder) or _label_folder(folder))
        if not paths and label_folder in taken:
            continue
        # A missing image is named below.
        names = {*_names_in(folder, *IMAGE_SUFFIXES), *(path.name for path in paths)}
        for stem in sorted(labels.keys() - names - set(map(stem_of, names))):
            if not _is_no_label(stem):
                found.faults.append(no_image(label_folder / labels[stem]))
        owners: dict[str, Path] = {}
        for path in paths:
            with found.reading(path):
                image = found.add_image(str(path))
                stem = path.name if path.name in labels else stem_of(path.name)  # a.jpg.txt
                if stem not in labels:
                    found.note("Images without a label file count as having no objects", path)
                elif owners.setdefault(stem, path) != path:
                    raise UserError(f"{owners[stem]} and {path} share a label file. Rename one.")
                else:
                    read_file(found, image, label_folder / labels[stem], legend)
    bare = [image.path for image in found.images if not image.source]
    if 2 * len(bare) > len(found.images) > len(bare) >= _MANY_BACKGROUNDS:
        found.faults.append(
            f"{len(bare):,} of {len(found.images):,} images have no label file, such as {bare[0]}. "
            f"If they show no object, give each an empty one. Otherwise label them, or move them."
        )
    return found


def read_file(found: Annotations, image: LabelledImage, file: Path, legend: _Legend) -> None:
    image.source = str(file)
    found.classes = found.classes or list(dict.fromkeys(legend.names.values()))
    with read_errors(file, "label file"):
        lines = file.read_text(encoding="utf-8-sig").split("\n")
    for number, line in enumerate(lines, 1):
        if words := line.partition("#")[0].split():
            place = f"{file}, line {number}"
            try:
                found.add_object(image, place, *_parsed(words, image, legend))
            except Malformed as error:
                found.faults.append(f"{place}, {error}.")


def _parsed(words: list[str], image: LabelledImage, legend: _Legend) -> tuple[str, Any, Any]:
    """The class, and a box or polygons in pixels."""
    try:
        label, *values = map(float, words)
    except ValueError:
        raise Malformed(
            f"is {' '.join(words)[:60]!r}, not numbers with decimal points and spaces between "
            f"them. {_LINE}"
        ) from None
    if len(values) == 5 or "kpt_shape" in legend.settings:  # a score, a track or key points follow
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise Malformed(f"has {len(words)} numbers. {_LINE}")
    if not label.is_integer() or int(label) not in legend.names:
        known = f"{min(legend.names, default=0)} to {max(legend.names, default=0)}"
        raise Malformed(f"has the class {words[0]}, but {legend.file} names {known}")
    if min(values) < _LOWEST or max(values) > _HIGHEST:
        raise Malformed("has coordinates far outside 0 to 1. Divide pixels by the image's size")
    values[::2] = [x * image.width for x in values[::2]]
    values[1::2] = [y * image.height for y in values[1::2]]
    if len(values) > 4:
        return legend.names[int(label)], None, [[round(value, 2) for value in values]]
    x, y, width, height = values
    box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return legend.names[int(label)], box, None


def label_text(image: LabelledImage, classes: Sequence[str]) -> str:
    """A polygon for each object that has a mask, and else its box."""
    lines = []
    for found in image.objects:
        x1, y1, x2, y2 = found.box
        points = np.array([((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1)])
        if found.mask:
            points = single_polygon(rasterise(found, image.height, image.width))
        fractions = (f"{value:.7f}" for value in (points / (image.width, image.height)).ravel())
        lines.append(f"{classes.index(found.name)} {' '.join(fractions)}\n")
    return "".join(lines)


def description_text(classes: Sequence[str]) -> str:
    """A data.yaml for the folders ``images`` and ``labels``. Ultralytics insists on a val."""
    settings = {"train": "images", "val": "images", "names": dict(enumerate(classes))}
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
