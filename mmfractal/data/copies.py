"""Digests that follow a picture through renaming and moving, so that no score counts it twice."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from functools import lru_cache
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_gather_object, get_dist_info
from mmengine.logging import print_log
from tqdm import tqdm

from mmfractal.errors import UserError, listing
from mmfractal.io.folders import split_named

#: A sample's images: one, or one for each date.
Files = tuple[str, ...]
#: In a checkpoint's ``meta``: int64 (n,), the digests of its training samples.
TRAINED_ON = "trained_on"
_JPEG, _PIECE = b"\xff\xd8\xff", 4096
_READERS = 8


def _as_number(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big", signed=True)


def file_digest(path: str) -> int | None:
    """None for what is no readable file. The check of the files then says why."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
        return _content_digest(path, status.st_size, status.st_ino, status.st_ctime_ns)
    except OSError:
        return None


@lru_cache(maxsize=2**18)
def _content_digest(path: str, size: int, *stamp: int) -> int:
    with open(path, "rb") as file:  # noqa: PTH123
        content = file.read(_PIECE)
        if content.startswith(_JPEG) and size > 8 * _PIECE:
            # Any other picture shifts the compressed bits, so three pieces tell as much as all.
            for place in (size // 2, size - _PIECE):
                file.seek(place)
                content += file.read(_PIECE)
        else:
            content += file.read()
    return _as_number(b"%d " % size + content)


def digests_of(files: Files) -> list[int]:
    """Two samples show one picture if they share any."""
    contents = list(map(file_digest, files))
    found = [_as_number(repr(contents).encode())] if files and None not in contents else []
    return found + _origin(files)


def _origin(files: Files) -> list[int]:
    """Roboflow's augmented copies differ only after ".rf.". Classes may use the same names."""
    if not files or ".rf." not in files[-1]:
        return []
    path = Path(files[-1])
    folder = "" if split_named(path.parent.name) else path.parent.name
    name, is_copy, _ = path.name.partition(".rf.")
    return [_as_number(os.fsencode(f"{folder}/{name}"))] if is_copy else []


def _size(path: str) -> int | None:
    try:
        return os.path.getsize(path)  # noqa: PTH202
    except OSError:
        return None


def first_copies(samples: Sequence[Files]) -> list[int]:
    """For each sample, the index of the first that shows its picture."""
    sizes = [tuple(map(_size, own)) for own in samples]
    counts, first, leaders = Counter(sizes), dict[int, int](), list[int]()
    for index, (files, size) in enumerate(zip(samples, sizes, strict=True)):
        digests = digests_of(files) if counts[size] > 1 else _origin(files)
        leaders.append(min((first[d] for d in digests if d in first), default=index))
        first.update(dict.fromkeys(digests, leaders[-1]))
    return leaders


def image_files(info: Mapping[str, Any]) -> Files:
    """None for a window of a scene, whose held-out ground its checkpoint records."""
    paths = () if "window" in info else (info.get(key) for key in ("before_path", "img_path"))
    return tuple(path for path in paths if isinstance(path, str))


def all_digests(samples: Sequence[Files]) -> list[list[int]]:
    """Every rank calls this, and reads only its share."""
    rank, count = get_dist_info()
    with ThreadPool(_READERS) as pool:
        read = pool.imap(digests_of, share := samples[rank::count], chunksize=256)
        own = list(tqdm(read, "Looking for copies", len(share), disable=rank > 0, delay=3))
    shares = all_gather_object(own)
    return [shares[index % count][index // count] for index in range(len(samples))]


def trained_digests(checkpoint: Mapping[str, Any]) -> frozenset[int]:
    stored = checkpoint.get("meta", {}).get(TRAINED_ON)
    return frozenset(stored.tolist() if isinstance(stored, torch.Tensor) else ())


def unseen(samples: Sequence[Files], trained: Set[int]) -> list[int]:
    """The indexes of those that may be scored."""
    if not trained:
        return list(range(len(samples)))
    is_new = list(map(trained.isdisjoint, all_digests(samples)))
    if seen := [files[-1] for files, new in zip(samples, is_new, strict=True) if not new]:
        if not any(is_new):
            raise UserError(
                f"The model was trained on all {len(seen):,} samples, such as {listing(seen, 1)}, "
                f"so none is a fair test. Give other data. To have `test` score them all the same, "
                f"add --cfg-options allow_repeats=True."
            )
        print_log(
            f"Samples that the model was trained on are not scored: {len(seen):,} of "
            f"{len(samples):,}, such as {listing(seen, 1)}.",
            logger="current",
        )
    return [index for index, new in enumerate(is_new) if new]
