"""Choosing some of a data set's samples."""

import hashlib
import os
from collections.abc import Callable, Sequence
from inspect import signature
from typing import Any, Literal, TypeVar

from mmengine.registry import DATASETS

from mmfractal.utils.config_tree import SPLITS, split_datasets

from .copies import Files, first_copies

#: Of data without a validation split: a fifth of its groups of copies, a fifth of its files as
#: release 0.2.0 took them, or nothing, so that each split has all samples.
HoldOut = Literal["groups", "files", "nothing"]
_HELD_OUT_EVERY = 5
Sample = TypeVar("Sample")


def evenly(samples: list[Sample], limit: int | None) -> list[Sample]:
    """At most ``limit`` of them, evenly spaced, so that sorted classes all get their share."""
    count = min(limit or len(samples), len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]


def held_out(names: list[Sample], split: str) -> list[Sample]:
    """Splits data that has no splits: every fifth, from the last, is not for ``train``."""
    held = range(len(names) - 1, 0, -_HELD_OUT_EVERY)
    return [name for index, name in enumerate(names) if (index in held) != (split == "train")]


def share_of(
    samples: Sequence[Sample],
    split: str,
    rule: HoldOut,
    files: Callable[[Sample], Files],
    name: Callable[[Sample], str] | None = None,
) -> list[Sample]:
    """Those for ``train``, or else the fifth that is held out: drawn by ``name``, or by order."""
    if rule == "nothing":
        return list(samples)
    leaders = first_copies(list(map(files, samples))) if rule == "groups" else range(len(samples))
    groups = sorted(set(leaders))
    if name is None:
        chosen = set(held_out(groups, split))
    else:
        # Roboflow's augmented copies of a picture differ only after ".rf.".
        names = {group: name(samples[group]).partition(".rf.")[0] for group in groups}
        drawn = sorted({*names.values()}, key=lambda n: hashlib.sha256(os.fsencode(n)).digest())
        held = set(drawn[: len(held_out(drawn, "val"))])
        chosen = {group for group in groups if (names[group] in held) != (split == "train")}
    return [sample for sample, group in zip(samples, leaders, strict=True) if group in chosen]


def spread_hold_out(config: Any) -> None:
    """Give the config's ``hold_out_by`` to each data set that takes it."""
    for data in split_datasets(config, *SPLITS) if config.get("hold_out_by") else ():
        name = data.get("type")
        kind = DATASETS.get(name) if str(name).startswith("mmfractal.") else None
        if kind and "hold_out_by" in signature(kind).parameters:
            data["hold_out_by"] = config.hold_out_by
        else:  # its type may have changed
            data.pop("hold_out_by", None)
