"""Which split a file's or folder's name stands for."""

import re

from mmfractal.io.folders import split_named

_GENERIC_WORDS = {"label", "labels", "annotations", "data", "set", "image", "images", "img", "imgs"}


def words_of(name: str) -> list[str]:
    """``trainLabels_2`` -> train, labels."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_generic(name: str) -> bool:
    """Whether it says no more than ``train_images``, ``labels`` or ``test1`` do."""
    words = words_of(name)
    return bool(words) and all(word in _GENERIC_WORDS or split_named(word) for word in words)


def split_within(name: str) -> str | None:
    """``train_images`` -> train. None for a name that mentions no split, or several."""
    splits = set(map(split_named, words_of(name))) - {None}
    return splits.pop() if len(splits) == 1 else None
