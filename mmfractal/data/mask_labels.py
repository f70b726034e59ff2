"""From the numbers or colours in a mask file to the labels that a model learns."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from mmcv import transforms

from mmfractal.errors import UserError, listing
from mmfractal.io.annotations import rasterise
from mmfractal.io.binary_masks import read_mask
from mmfractal.io.blur import is_blurred
from mmfractal.io.class_maps import (
    IGNORED,
    LossyMask,
    StoredMask,
    read_stored_mask,
    unpacked,
)
from mmfractal.registry import TRANSFORMS

from .label_values import UNKNOWN

_JPEG_TINT = 8  # levels by which the bands of a grey may come to differ


def has_labels(sample: Mapping[str, Any]) -> bool:
    """Whether it is one for ``load_labels``."""
    return "outlines" in sample or bool(
        "reduce_zero_label" in sample and sample.get("seg_map_path")
    )


def load_labels(sample: Mapping[str, Any], class_count: int = IGNORED) -> np.ndarray:
    """uint8 (H, W) training labels of an MMSegmentation sample, 255 where ignored.

    Beyond the toolbox's entries, the sample may have:
        class_count: in place of the argument, which a loading step does not know.
        colour_map: the label of each ``packed`` colour. The file is then read by its colours.
        black_and_white: the labels of those two, if blurred edges may be cut at half.
        other_values: the label of every value that has none.
        value_notes, advice: what a message adds to a value that has no label, and how it ends.
        outlines, background: in place of a file, (label, object) pairs and the label of the rest.
    """
    if "outlines" in sample:
        return _filled_outlines(sample)
    try:
        return _exact_labels(sample, sample.get("class_count", class_count))
    except LossyMask:
        labels = sample.get("black_and_white")
        if not labels or (binary := thresholded(sample["seg_map_path"])) is None:
            raise
        return np.array(labels, np.uint8)[binary]


def _filled_outlines(sample: Mapping[str, Any]) -> np.ndarray:
    """The smaller of two lies on top, since formats differ in their order."""
    size = sample["height"], sample["width"]
    labels = np.full(size, sample["background"], np.uint8)
    for label, found in sorted(sample["outlines"], key=lambda pair: -pair[1].area):
        labels[rasterise(found, *size)] = label
    return labels


def thresholded(path: str | Path) -> np.ndarray | None:
    """uint8 (H, W) of 0 and 1, if the file is white on black but for its edges."""
    with suppress(UserError):
        mask = read_mask(path)
        if mask.values.shape[2] < 3 or np.ptp(mask.values[..., :3], axis=2).max() <= _JPEG_TINT:
            return (mask.labels() == 1).astype(np.uint8)
    return None


def _exact_labels(sample: Mapping[str, Any], class_count: int) -> np.ndarray:
    path = sample["seg_map_path"]
    mask = read_stored_mask(path)
    if colour_map := sample.get("colour_map"):
        stored = mask.colour_keys()
        labels = _renamed(stored, colour_map, UNKNOWN)
    elif mask.numbers is None:
        fault = f"The mask {path} holds colours, not class numbers."
        try:
            refuse_blurred(path, mask)
        except LossyMask as blur:
            raise LossyMask(f"{fault} {blur}") from None
        raise UserError(
            f"{fault} List each class's colour in the data set's mask_values, or save each pixel "
            f"as the number of its class."
        )
    else:
        stored = labels = mask.numbers
        if sample.get("reduce_zero_label"):
            labels = np.where((stored == 0) | (stored == IGNORED), IGNORED, stored - 1)
        labels = _renamed(labels, sample.get("label_map") or {}, labels)
    unknown = (labels < 0) | ((labels >= class_count) & (labels != IGNORED))
    if "other_values" in sample:
        return np.where(unknown, sample["other_values"], labels).astype(np.uint8)
    if unknown.any():
        refuse_blurred(path, mask)
        raise _outside_the_classes(sample, np.unique(stored[unknown]).tolist(), class_count)
    return labels.astype(np.uint8)


def _renamed(values: np.ndarray, names: Mapping[int, int], otherwise: Any) -> np.ndarray:
    if not names:
        return otherwise
    old, new = np.array(sorted(names.items())).T
    places = np.searchsorted(old, values).clip(max=len(old) - 1)
    return np.where(old[places] == values, new[places], otherwise)


def refuse_blurred(path: object, mask: StoredMask) -> None:
    if is_blurred(mask):
        raise LossyMask(
            f"The mask {path} has blurred edges: {len(np.unique(mask.colour_keys())):,} shades, "
            f"many of them blends of their neighbours. It was resized, drawn with anti-aliasing or "
            f"once saved as a JPEG. Export it again as a PNG, and resize masks only by nearest "
            f"neighbour."
        )


def _outside_the_classes(sample: Mapping[str, Any], found: list[int], count: int) -> UserError:
    colour_map, first = sample.get("colour_map"), int(bool(sample.get("reduce_zero_label")))
    spelt = unpacked if colour_map else int
    renaming = colour_map or sample.get("label_map") or {}
    shift = 0 if colour_map else first
    known = [spelt(old + shift) for old, new in renaming.items() if 0 <= new < count]
    classes = listing(known, 20) or f"{first} to {count - 1 + first}"
    ignored = "" if colour_map or IGNORED in known else f" ({IGNORED} is ignored)"
    notes = sample.get("value_notes") or {}
    values = [f"{v} ({notes[v]})" if v in notes else v for v in map(spelt, found)]
    advice = sample.get("advice") or "the data set's classes, mask_values or reduce_zero_label"
    return UserError(
        f"The mask {sample['seg_map_path']} holds {listing(values)}, outside the classes "
        f"{classes}{ignored}. Correct the mask, or {advice}."
    )


@TRANSFORMS.register_module()
class LoadClassMap(transforms.BaseTransform):
    """MMSegmentation's ``LoadAnnotations`` wraps 16-bit values and misreads grey palettes."""

    def __init__(self, reduce_zero_label: bool | None = None) -> None:
        del reduce_zero_label  # as in MMSegmentation, the data set's setting is the one that counts

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results["gt_seg_map"] = load_labels(results)
        results["seg_fields"].append("gt_seg_map")
        return results
