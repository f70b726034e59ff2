"""Finding the same picture in two splits, which makes a model look better than it is."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import listing

from .checks import dataset_parts

# What a run may spend on this before its first step.
_MOST_SAMPLES, _MOST_BYTES = 50_000, 200 * 10**6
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


def find_repeated_files(datasets: Mapping[str, Any]) -> Repeats:
    """Quickly: by the files' bytes, or if those are too many, their paths. Large data is spared."""
    parts = {split: list(dataset_parts(dataset)) for split, dataset in datasets.items()}
    if len(parts) < 2 or sum(len(p) for some in parts.values() for p in some) > _MOST_SAMPLES:
        return {}
    sizes = {split: _file_sizes(some) for split, some in parts.items()}
    pairs = combinations(sizes.values(), 2)
    shared = set().union(*(set(one.values()) & set(other.values()) for one, other in pairs))
    alike = {
        files: size for some in sizes.values() for files, size in some.items() if size in shared
    }
    is_cheap = sum(map(sum, alike.values())) <= _MOST_BYTES
    identify = _file_digest if is_cheap else Path.resolve
    keys = {files: tuple(map(identify, files)) for files in alike}
    marks = {s: [(str(f[-1]), keys[f]) for f in some if f in keys] for s, some in sizes.items()}
    return find_repeats(marks)


def _file_sizes(parts: Iterable[Any]) -> dict[tuple[Path, ...], tuple[int, ...]]:
    """By the image files of each sample that has local ones."""
    sizes = {}
    for info in (part.get_data_info(index) for part in parts for index in range(len(part))):
        paths = (info.get(key) for key in ("before_path", "img_path"))
        files = tuple(Path(path) for path in paths if isinstance(path, str))
        # The windows of one scene share its files, but no pixels.
        if files and "window" not in info and all(map(Path.is_file, files)):
            sizes[files] = tuple(file.stat().st_size for file in files)
    return sizes


def _file_digest(file: Path) -> Hashable:
    try:
        return hashlib.sha1(file.read_bytes(), usedforsecurity=False).digest()
    except OSError:  # loading it will say why
        return file
