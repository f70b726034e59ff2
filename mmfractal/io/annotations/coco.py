"""COCO's JSON: its own layout, Roboflow's, CVAT's, and one file beside its images."""

import json
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from mmfractal.errors import UserError
from mmfractal.io.failures import read_errors
from mmfractal.io.folders import split_named, subfolders
from mmfractal.io.tree import UNSPLIT, Tree, split_within, stem_of

from .label_files import Readers, as_on_disk, holds, image_stems
from .objects import Annotations, LabelledImage, Malformed, class_name

MASK_KEY = "segmentation"
_USUAL_NAME = re.compile(r"instances_.*|.*\.coco\.json", re.IGNORECASE)
_OF_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info", "labels_")
_OWN_NAMES = ("instances_train2017.json", "instances_val2017.json")
_PROBED_IMAGES = 50


def find(tree: Tree) -> Readers:
    splits, stems = defaultdict(list), image_stems(tree)
    for folder, names in tree.by_folder(".json").items():
        names = [name for name in names if stem_of(name) not in stems]
        usual = [name for name in names if _USUAL_NAME.fullmatch(name)]
        for name in usual or [name for name in names if _is_coco(folder / name)]:
            splits[tree.split_of(folder) or split_within(name)].append(folder / name)
    # COCO's own folder often holds other years and subsets too.
    chosen = {s: [f for f in fs if f.name in _OWN_NAMES] or fs for s, fs in splits.items()}
    return {split: partial(read_files, files, tree, load) for split, files in chosen.items()}


def _is_coco(file: Path) -> bool:
    if file.name.startswith(_OF_OTHER_TASKS):
        return False
    return holds(file, rb'"images"\s*:\s*\[') and holds(file, rb'"(annotations|categories)"\s*:')


def read_files(files: Sequence[Path], tree: Tree, as_coco: Callable[[Path], Any]) -> Annotations:
    """``as_coco`` gives a file's content as COCO would have it."""
    whole = Annotations()
    for file in files:
        with whole.reading(file):
            content = as_coco(file)
            folders = [*_image_folders(file, tree.root), *_only_home(content, tree, file)]
            whole.extend(from_content(content, folders, file))
    whole.refuse_twice_annotated()
    return whole


def _only_home(content: dict[str, Any], tree: Tree, file: Path) -> list[Path]:
    """The folder that has the first image's name, if no other of its split does."""
    with suppress(KeyError, IndexError, TypeError):  # reading the content says what is wrong
        name = path_parts(content["images"][0]["file_name"])[-1]
        splits = tree.split_of(file.parent) or split_within(file.name), UNSPLIT
        homes = [at for at, names in tree.names.items() if name in names]
        if len(homes := [at for at in homes if tree.split_of(at) in splits]) == 1:
            return homes
    return []


def _image_folders(file: Path, root: Path) -> list[Path]:
    """Where its images may be, the likeliest first."""
    is_apart = file.parent != root and file.parent.name.lower().startswith("annotation")
    base = file.parent.parent if is_apart else file.parent
    subset, split = file.stem.removeprefix("instances_"), split_within(file.name)
    tops = [base, *(base / name for name in subfolders(base) if name.lower() in ("images", "data"))]
    own = [top / subset for top in tops]
    own += [
        top / name
        for top in tops
        for name in subfolders(top)
        if split and split_named(name) == split
    ]
    inner = [folder / "images" for folder in own]
    return [folder for folder in (*own, *inner, *tops, file.parent, root) if folder.is_dir()]


def read(file: str | Path, image_folders: Sequence[str | Path]) -> Annotations:
    """Its images are in that one of ``image_folders`` which has most of them."""
    return from_content(load(Path(file)), image_folders, file)


def load(file: Path) -> dict[str, Any]:
    with read_errors(file, "COCO annotation file"):
        if not isinstance(content := json.loads(file.read_bytes()), dict):
            raise ValueError("it is a list, such as one of results, and names no images")
    return content


def from_content(
    content: dict[str, Any], image_folders: Sequence[str | Path], file: str | Path
) -> Annotations:
    with read_errors(file, "COCO annotation file"):
        entries, found = content.get("annotations") or [], Annotations()
        name_of = _add_classes(found, content["categories"], entries, file)
        image_of = _add_images(found, content["images"], image_folders, file)
    for place in content.get("skipped", ()):
        found.note("Points and lines are left out", place)
    for number, entry in enumerate(entries, 1):
        image, title = image_of.get(key_of(entry.get("image_id")), (None, ""))
        place = f"annotation {entry.get('id', number)}"
        if image is None:
            found.note("Annotations of images that are not listed are left out", f"{file}, {place}")
            continue
        with found.reading(place := f"In {file}, {place} of {title}"):
            _add_object(found, image, place.removeprefix("In "), entry, name_of)
    if _are_other_ids({key_of(entry.get("image_id")) for entry in entries}, set(image_of)):
        found.faults.append(
            f"In {file}, some annotations have an image_id that no image has, while images have no "
            f"annotation. Correct the ids. If images were removed, remove their annotations too."
        )
    return found


def _are_other_ids(used: set[str], listed: set[str]) -> bool:
    """Than those of a file from which images were cut: mostly wrong, or counted from 1 for 0."""
    if not (bare := listed - used) or used <= listed:
        return False
    numbers = [int(key) for key in used if key.removeprefix("-").isdecimal()]
    shifts = ({str(number + step) for number in numbers} for step in (-1, 1))
    is_shifted = any(len(ids) == len(used) and ids <= listed for ids in shifts)
    return is_shifted or 2 * len(bare) > len(listed)


def key_of(identifier: object) -> str:
    """1, 1.0 and "1" are one id."""
    return str(identifier).removesuffix(".0")


def _add_classes(
    found: Annotations, categories: list[Any], entries: list[Any], file: str | Path
) -> dict[str, str]:
    """Returns the name of each id."""
    used = {key_of(entry.get("category_id")) for entry in entries}
    name_of: dict[str, str] = {}
    for category in categories:
        key, name = key_of(category["id"]), class_name(category["name"])
        if name_of.setdefault(key, name) != name:
            raise UserError(f"In {file}, {name_of[key]} and {name} both have the id {key}.")
        # Roboflow lists the project itself, as the parent of its classes.
        is_parent = category.get("supercategory") == "none" and any(
            other.get("supercategory") == category["name"] for other in categories
        )
        if name not in found.classes:
            if isinstance(category["id"], int):
                found.class_ids[name] = category["id"]
            if key in used or not is_parent:
                found.classes.append(name)
    return name_of


def _add_images(
    found: Annotations, entries: list[Any], folders: Sequence[str | Path], file: str | Path
) -> dict[str, tuple[LabelledImage, str]]:
    """Returns the image of each id, and its name in the file."""
    names = [entry["file_name"].replace("\\", "/") for entry in entries]
    image_of: dict[str, tuple[LabelledImage, str]] = {}
    for entry, name, path in zip(entries, names, _located(names, folders), strict=True):
        with found.reading(f"In {file}, the image {name}"):
            if (key := key_of(entry["id"])) in image_of:
                raise Malformed(f"has the id {key}, which {image_of[key][1]} has too")
            image = found.add_image(path, file, entry.get("height"), entry.get("width"))
            image.id = entry["id"] if isinstance(entry["id"], int) else None
            image_of[key] = image, name
    return image_of


def path_parts(path: str) -> list[str]:
    return unicodedata.normalize("NFC", path).replace("\\", "/").split("/")


def _located(names: list[str], folders: Sequence[str | Path]) -> Iterable[str]:
    """One rule for all, so that a missing image is never replaced by a namesake."""

    def paths(folder: str | Path, listed: list[str]) -> Iterable[str]:
        return (as_on_disk(os.path.join(folder, name)) for name in listed)  # noqa: PTH118

    def present(choice: tuple[str | Path, list[str]]) -> int:
        probed = choice[1][:: len(names) // _PROBED_IMAGES + 1]
        return sum(map(os.path.isfile, paths(choice[0], probed)))

    # Some tools write the paths of the machine that they ran on.
    bare = [name.rpartition("/")[2] for name in names]
    spellings = [names, bare] if len(set(bare)) == len(set(names)) else [names]
    return paths(*max(((f, listed) for listed in spellings for f in folders), key=present))


def _add_object(
    found: Annotations, image: LabelledImage, place: str, entry: Any, name_of: dict[str, str]
) -> None:
    if (key := key_of(entry["category_id"])) not in name_of:
        raise Malformed(f"has category_id {key}, which is not among the categories")
    box, mask = entry.get("bbox"), entry.get(MASK_KEY)
    if not (box or mask):
        raise Malformed("has neither a bbox nor a segmentation")
    if box:
        if len(box) != 4:
            raise Malformed(f"has the bbox {box}, which is not [x, y, width, height]")
        x, y, width, height = map(float, box)
        box = (x, y, x + width, y + height) if width or height or not mask else None
    is_crowd = any(int(entry.get(flag) or 0) for flag in ("iscrowd", "ignore"))
    # CVAT, which alone writes this attribute, calls every painted mask a crowd.
    if isinstance(attributes := entry.get("attributes"), dict) and "occluded" in attributes:
        is_crowd = is_crowd and bool(attributes.get("is_crowd") or entry.get("ignore"))
    found.add_object(image, place, name_of[key], box, mask, float(entry.get("area") or 0), is_crowd)


def content_of(annotations: Annotations) -> dict[str, Any]:
    """What a COCO file of them holds. Each image needs an ``id``."""
    numbers = annotations.class_ids
    if not numbers.keys() >= set(annotations.classes):
        numbers = {name: number for number, name in enumerate(annotations.classes, 1)}
    entries: list[dict[str, Any]] = []
    for image in annotations.images:
        for found in image.objects:
            x1, y1, x2, y2 = found.box
            entries.append(
                {
                    "id": len(entries) + 1,  # to pycocotools, a match with id 0 is no match
                    "image_id": image.id,
                    "category_id": numbers[found.name],
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": found.area,
                    MASK_KEY: found.mask or [],
                    "iscrowd": int(found.is_crowd),
                    **({} if found.score is None else {"score": found.score}),
                }
            )
    return {
        "info": {},
        "licenses": [],
        "categories": [{"id": numbers[name], "name": name} for name in annotations.classes],
        "images": [
            {"id": image.id, "file_name": image.path, "height": image.height, "width": image.width}
            for image in annotations.images
        ],
        "annotations": entries,
    }
