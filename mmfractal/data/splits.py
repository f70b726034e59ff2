"""Choosing some of a data set's samples."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from inspect import signature
from typing import Any, Literal, TypeVar

from mmengine.registry import DATASETS

from mmfractal.io.samples import Sample
from mmfractal.utils.config_tree import SPLITS, split_datasets

from .copies import first_copies

#: Of data without a validation split: a fifth of its groups of copies, a fifth of its files as
#: release 0.2.0 took them, or nothing, so that each split has all samples.
HoldOut = Literal["groups", "files", "nothing"]
_HELD_OUT_EVERY = 5
_GOLDEN_STEP = 0x9E3779B97F4A7C15  # of 2**64
Item = TypeVar("Item")


def evenly(samples: list[Item], limit: int | None) -> list[Item]:
    """At most ``limit`` of them, evenly spaced, so that sorted classes all get their share."""
    count = min(limit or len(samples), len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]


def held_out(names: list[Item], split: str) -> list[Item]:
    """Splits data that has no splits: every fifth, from the last, is not for ``train``."""
    held = range(len(names) - 1, 0, -_HELD_OUT_EVERY)
    return [name for index, name in enumerate(names) if (index in held) != (split == "train")]


def share_of(
    samples: Sequence[Sample],
    split: str,
    rule: HoldOut,
    by_class: bool = False,
    by_order: bool = False,
) -> list[Sample]:
    """Those for ``train``, or else those that are held out.

    Args:
        by_class: hold out some of each label.
        by_order: under the rule ``files``, take every fifth, and do not draw by name.
    """
    if rule == "nothing":
        return list(samples)
    strata = defaultdict(list)
    for sample in samples:
        strata[sample.label if by_class else ""].append(sample)
    keys: dict[int, Hashable] = {}
    held: set[Hashable] = set()
    for label, own in strata.items():
        if rule == "groups":
            names = _group_names(own)
            chosen = _drawn(set(names))
        elif by_order:
            chosen = held_out(names := list(map(str, range(len(own)))), "val")
        else:
            names = [_original(sample.name) for sample in own]
            chosen = sorted(set(names), key=_hash)[: len(held_out([*set(names)], "val"))]
        for sample, name in zip(own, names, strict=True):
            keys[id(sample)] = sample.group or (label, name)
        picked = set(chosen)
        held |= {keys[id(s)] for s, name in zip(own, names, strict=True) if name in picked}
    return [sample for sample in samples if (keys[id(sample)] in held) != (split == "train")]


def _group_names(samples: Sequence[Sample]) -> list[str]:
    """Without their folders where that tells them apart, so that every layout draws alike."""
    names = [_original(sample.name) for sample in samples]
    stems = [name.rpartition("/")[2] for name in names]
    names = stems if 2 * len(set(stems)) > len(set(names)) else names
    leaders, shortest = first_copies([sample.images for sample in samples]), dict[int, str]()
    for name, leader in sorted(zip(names, leaders, strict=True), key=lambda p: (len(p[0]), p[0])):
        shortest.setdefault(leader, name)  # a copy's name is mostly longer
    return [sample.group or shortest[n] for sample, n in zip(samples, leaders, strict=True)]


def _original(name: str) -> str:
    """Roboflow's augmented copies of a picture differ only after ".rf."."""
    return name.partition(".rf.")[0]


def _hash(name: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest(), "big")


def _lot(name: str) -> float:
    """From 0 to 1. Steps of the golden ratio spread a series of numbered names evenly."""
    *start, number, end = re.split("([0-9]+)", f"0 {name}")
    return (_hash("".join([*start, end])) + int(number) * _GOLDEN_STEP) % 2**64 / 2**64


def _drawn(names: set[str]) -> list[str]:
    """Each by its own lot, so that new names move no others. But from one to a third of them."""
    lots = sorted((_lot(name), name) for name in names)
    count = max(sum(lot < 1 / _HELD_OUT_EVERY for lot, _ in lots), 1)
    return [name for _, name in lots[: min(count, (len(lots) + 2) // 3, len(lots) - 1)]]


def spread_hold_out(config: Any) -> None:
    """Give the config's ``hold_out_by`` to each data set that takes it."""
    for data in split_datasets(config, *SPLITS) if config.get("hold_out_by") else ():
        name = data.get("type")
        kind = DATASETS.get(name) if str(name).startswith("mmfractal.") else None
        if kind and "hold_out_by" in signature(kind).parameters:
            data["hold_out_by"] = config.hold_out_by
        else:  # its type may have changed
            data.pop("hold_out_by", None)
