"""For ``check-data``: finding the same pixels in two splits, in whichever format."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations

import numpy as np

from mmfractal.errors import listing

_PAIRS_SHOWN = 3
#: A sample's file, and what is equal for equal pictures.
Mark = tuple[str, Hashable]
#: By two splits: each repeated file of the second, after its like in the first.
Repeats = dict[tuple[str, str], list[tuple[str, str]]]


def pixel_digest(images: Iterable[np.ndarray]) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    for image in images:
        digest.update(str(image.shape).encode())
        digest.update(image.tobytes())
    return digest.digest()


def find_repeats(marks: Mapping[str, Sequence[Mark]]) -> Repeats:
    """Among the ``marks`` of each split."""
    found = {}
    for first, second in combinations(marks, 2):
        # Most configs test on their validation split, and mean to.
        if (first, second) == ("val", "test") and set(marks[first]) == set(marks[second]):
            continue
        files = {key: file for file, key in reversed(marks[first])}
        if pairs := [(files[key], file) for file, key in marks[second] if key in files]:
            found[first, second] = pairs
    return found


def describe_repeats(first: str, second: str, pairs: Sequence[Sequence[str]]) -> str:
    names = (file if like == file else f"{file} (as {like})" for like, file in pairs)
    return (
        f"Pictures of {second} that are also in {first}, which flatters the scores: "
        f"{listing(names, _PAIRS_SHOWN)}."
    )
