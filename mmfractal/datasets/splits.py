"""Choosing some of a data set's samples."""

import hashlib
import os
from collections.abc import Callable
from typing import TypeVar

from mmfractal.utils.moved import moved_names

__getattr__ = moved_names(__name__)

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


def seeded_fifth(
    samples: list[Sample], split: str, name: Callable[[Sample], str] = str
) -> list[Sample]:
    """Splits data that has no splits: a fifth, drawn by ``name``, is not for ``train``.

    The draw does not depend on the samples' order, and those of one name stay together.
    """
    # Roboflow's augmented copies of a picture differ only after ".rf.", and count as one name.
    names = [name(sample).partition(".rf.")[0] for sample in samples]
    drawn = sorted(set(names), key=lambda each: hashlib.sha256(os.fsencode(each)).digest())
    held = set(drawn[: len(held_out(drawn, "val"))])
    return [s for s, n in zip(samples, names, strict=True) if (n in held) != (split == "train")]
