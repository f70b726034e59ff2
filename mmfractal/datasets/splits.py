"""Choosing some of a data set's samples."""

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
