"""What can be known about one sample without running the model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError, listing, refuse_samples
from mmfractal.io.class_maps import IGNORED
from mmfractal.io.images import image_size

from .mask_labels import has_labels, load_labels


def inner_datasets(dataset: Any) -> Sequence[Any]:
    """Those that it wraps directly, if any."""
    return [dataset.dataset] if hasattr(dataset, "dataset") else getattr(dataset, "datasets", [])


def dataset_parts(dataset: Any) -> Iterator[Any]:
    """The data sets inside wrappers such as ``RepeatDataset``."""
    inner = inner_datasets(dataset)
    for part in inner:
        yield from dataset_parts(part)
    if not inner and hasattr(dataset, "get_data_info"):
        yield dataset


def sample_infos(dataset: Any) -> Iterator[dict[str, Any]]:
    for part in dataset_parts(dataset):
        yield from map(part.get_data_info, range(len(part)))


def label_names(dataset: Any, labels: Iterable[int]) -> str:
    """For messages."""
    names = dict(enumerate(getattr(dataset, "metainfo", {}).get("classes") or ()))
    return listing(repr(names.get(label, label)) for label in labels) or "none"


def describe_sources(datasets: Mapping[str, Any]) -> str:
    """One line on the splits of data sets that say what they found, as ``source``. Else empty."""
    sizes, rest = dict[str, list[str]](), ""
    for split, dataset in datasets.items():
        for part in dataset_parts(dataset):
            if isinstance(source := getattr(part, "source", None), str):
                sizes.setdefault(source, []).append(f"{len(part):,} samples for {split}")
                classes = part.metainfo.get("classes") or ()
                rest += getattr(part, "rest", "")
    if not sizes:
        return ""
    found = "; ".join(f"{source}: {' and '.join(counts)}" for source, counts in sizes.items())
    return f"Found {found}. The {len(classes):,} classes are {listing(classes)}.{rest}"


def check_sample_of(dataset: Any, sample: Mapping[str, Any]) -> set[int]:
    """``check_sample``, unless the data set has its own method of that name."""
    if hasattr(dataset, "check_sample"):
        return dataset.check_sample(sample)
    # The `metainfo` property makes a deep copy.
    return check_sample(
        sample, len(getattr(dataset, "_metainfo", {}).get("classes") or ()) or IGNORED
    )


def check_sample(sample: Mapping[str, Any], class_count: int) -> set[int]:
    """Raise ``UserError`` for a missing or mismatched file. Returns the labels in its mask."""
    path = sample.get("img_path")
    if not isinstance(path, str) or "://" in path:
        return set()
    if not Path(path).is_file():
        raise UserError(f"The image {path} is missing.")
    if "height" in sample and "width" in sample:
        check_size(path, (sample["height"], sample["width"]), "its annotation")
    if not has_labels(sample):
        return set()
    labels = load_labels(sample, class_count)
    check_size(path, labels.shape, f"its mask {sample.get('seg_map_path')}")
    return set(np.flatnonzero(np.bincount(labels.ravel())).tolist())


def check_no_class_ignored(dataset: Any, split: str, labels: set[int]) -> None:
    """Given all masks' labels. Masks of two values easily lose one of them as "ignored"."""
    if labels not in ({0, IGNORED}, {IGNORED}) or getattr(dataset, "settles_255", False):
        return
    shifts = any(getattr(part, "reduce_zero_label", False) for part in dataset_parts(dataset))
    as_a_class = f"type='mmfractal.SegmentationFolder', two classes and mask_values=(0, {IGNORED})"
    if shifts and 0 in labels:
        raise UserError(
            f"The {split} masks hold only class 0, since reduce_zero_label=True ignores a file's 0 "
            f"and makes its 1 class 0. If 0 is a class, give each data set reduce_zero_label=False."
        )
    if shifts:
        raise UserError(
            f"Every pixel of the {split} masks is ignored: {IGNORED} always is, and 0 through "
            f"reduce_zero_label=True. If they are the classes, give each data set "
            f"reduce_zero_label=False, {as_a_class}."
        )
    if 0 in labels:
        raise UserError(
            f"The {split} masks hold only class 0 and {IGNORED}, which means ignored. If "
            f"{IGNORED} is a class, give each data set {as_a_class}."
        )


def refuse_unmatched(folder: object, kind: str, stems: Sequence[str]) -> None:
    """For those ``stems``, ``folder`` lacks its ``kind`` of file."""
    lack = f"{folder} has no {kind} for"
    refuse_samples([f"{lack} {stem}." for stem in stems], f"{lack} {listing(stems)}.")


def check_size(path: str, expected: tuple[int, ...], what: str) -> None:
    if (size := image_size(path)) != expected:
        turned = " Is the photo turned by an EXIF tag?" if size[::-1] == expected else ""
        raise UserError(
            f"The image {path} is {size[1]}x{size[0]} pixels, but {what} is "
            f"{expected[1]}x{expected[0]}.{turned}"
        )
