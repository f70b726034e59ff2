"""The shifted ImageNet sets, in their released layouts."""

from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from mmfractal.errors import UserError, listing
from mmfractal.io.folders import existing_folder, find_images, subfolders
from mmfractal.io.lists import read_lines
from mmfractal.utils.imagenet import CLASS_COUNT, wordnet_ids

SHIFTS = ("v2", "a", "r", "sketch", "e", "b")


class ShiftedSet(NamedTuple):
    name: str
    samples: list[tuple[str, str]]  # path and WordNet ID
    classes: tuple[str, ...] | None = None  # that the masked score chooses among


def shifted_sets(kind: str, folder: str | Path) -> list[ShiftedSet]:
    """One set, or one for each variant of ImageNet-E and -B."""
    if kind not in SHIFTS:
        raise UserError(
            f"Unknown shifted set {kind!r} for classifiers; choose from {listing(SHIFTS, 9)}."
        )
    root = existing_folder(folder, "Correct it in --shift.")
    if kind == "e":
        sets = list(_imagenet_e(root))
    elif kind == "b":
        sets = [ShiftedSet(f"b/{v}", _by_folder(root / v, _wordnet())) for v in subfolders(root)]
    elif kind == "v2":
        sets = [
            ShiftedSet(kind, _by_folder(root, {str(i): c for i, c in enumerate(wordnet_ids())}))
        ]
    else:
        classes = _subset_classes(kind) if kind in ("a", "r") else None
        sets = [ShiftedSet(kind, _by_folder(root, _wordnet(classes)), classes)]
    if not sets:
        raise UserError(f"{root} has no folders of images, as ImageNet-{kind.upper()} does.")
    return sets


def _wordnet(classes: tuple[str, ...] | None = None) -> dict[str, str]:
    return {name: name for name in classes or wordnet_ids()}


def _subset_classes(kind: str) -> tuple[str, ...]:
    package = resources.files("timm.data")
    return tuple((package / f"_info/imagenet_{kind}_synsets.txt").read_text().split())


def _by_folder(root: Path, class_of: dict[str, str]) -> list[tuple[str, str]]:
    folders = subfolders(root)
    unknown = [name for name in folders if name not in class_of]
    images = {} if unknown else {name: find_images(root / name) for name in folders}
    samples = [(str(path), class_of[name]) for name in images for path in images[name]]
    if not samples:
        found = f"it has {listing(unknown)}" if unknown else "it has no images in any"
        raise UserError(
            f"{root} should hold class folders such as {next(iter(class_of))}, but {found}."
        )
    return samples


def _imagenet_e(root: Path) -> Iterator[ShiftedSet]:
    class_of = {}
    for number, line in enumerate(read_lines(root / "labels.txt")):
        name, _, label = line.replace("\t", " ").rpartition(" ")
        if label.isdecimal() and int(label) < CLASS_COUNT:
            class_of[Path(name.strip()).stem] = wordnet_ids()[int(label)]
        elif number > 0:  # the first line may be a heading
            raise UserError(
                f"{root / 'labels.txt'} has the line {line!r}; expected '<file> <0-999>'."
            )
    for variant in subfolders(root):
        images = find_images(root / variant)
        if unlisted := [path.name for path in images if path.stem not in class_of]:
            raise UserError(
                f"{root / 'labels.txt'} has no label for {variant}/{listing(unlisted)}."
            )
        if images:
            yield ShiftedSet(f"e/{variant}", [(str(path), class_of[path.stem]) for path in images])
