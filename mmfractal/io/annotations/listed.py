"""The objects of the images that a ``samples.csv`` lists, each with its label file."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from os.path import commonprefix
from pathlib import Path
from typing import Any

from mmfractal.errors import UserError
from mmfractal.io.samples import Sample
from mmfractal.io.tables import TABLE_SUFFIXES

from . import box_table, coco, cvat, labelme, voc, yolo
from .label_files import Readers, holds
from .objects import Annotations


def readers(samples: list[Sample]) -> Readers:
    splits = defaultdict(list)
    for sample in samples:
        splits[sample.split].append(sample)
    return {split: partial(_read, own) for split, own in splits.items()}


def _read(samples: list[Sample]) -> Annotations:
    found, images = Annotations(faults=[s.fault for s in samples if s.fault]), defaultdict(list)
    for sample in (sample for sample in samples if not sample.fault):
        images[sample.label].append(sample.images[0])
    legend_above = cache(yolo.legend_above)
    for label, paths in images.items():
        file = Path(label)
        with found.reading(label or paths[0]):
            if load := label and _loader(file):
                found.extend(coco.from_content(_part(load(file), paths, file), [""], file))
                continue
            for path in paths:
                if not label:
                    found.add_image(path)
                elif (suffix := file.suffix.lower()) == ".txt":
                    yolo.read_file(found, found.add_image(path), file, legend_above(file.parent))
                else:
                    read = labelme.read_file if suffix == ".json" else voc.read_file
                    read(found, file, partial(lambda own, _: own, path))
    groups = {sample.images[0]: sample.group for sample in samples}
    for image in found.images:
        image.group = groups[image.path]
    return found.with_used_classes()


def _loader(file: Path) -> Callable[[Path], dict[str, Any]] | None:
    """For a file of many images, what gives it as COCO would have it."""
    suffix = file.suffix.lower()
    if suffix == ".json":
        return None if holds(file, rb'"shapes"\s*:') else coco.load
    if suffix == ".xml":
        return cvat.as_coco if holds(file, rb"<annotations[\s>]") else None
    if suffix not in (".txt", *TABLE_SUFFIXES):
        raise UserError(f"{file} is no file of boxes or polygons: JSON, XML, CSV or YOLO's text.")
    return None if suffix == ".txt" else box_table.as_coco


def _part(content: dict[str, Any], paths: list[str], file: Path) -> dict[str, Any]:
    """Each image takes the entry whose path ends most like its own."""
    entries, images = defaultdict(list), []
    for entry in content["images"]:
        parts = coco.path_parts(entry["file_name"])
        entries[parts[-1]].append((parts[::-1], entry))
    for path in paths:
        parts = coco.path_parts(path)[::-1]
        fits = [(len(commonprefix([parts, own])), e) for own, e in entries[parts[0]]]  # noqa: RUF071
        best = [entry for fit, entry in fits if fit == max(fit for fit, _ in fits)]
        if len(best) != 1:
            raise UserError(f"{file} has {len(best)} entries for {path}, and needs one.")
        images.append(best[0] | {"file_name": path})
    ids = {coco.key_of(image["id"]) for image in images}
    kept = [e for e in content.get("annotations") or () if coco.key_of(e.get("image_id")) in ids]
    return content | {"images": images, "annotations": kept, "skipped": ()}
