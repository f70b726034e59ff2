"""Keeps the scenes that were read last open, since opening one costs more than a crop of it."""

import atexit
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from .rasters import gdal_settings

_MOST_KEPT = 16  # two dates of 13 band files each then stay well below 1,024 descriptors
_kept: dict[Hashable, tuple[Any, ExitStack]] = {}


@contextmanager
def kept_open(key: Hashable, opening: Callable[[], AbstractContextManager[Any]]) -> Iterator[Any]:
    """What ``opening()`` gives, from the last call with that ``key`` if it is still open."""
    # rasterio's environments must nest. So those of the files begin and end inside another.
    # Direct reading takes from an uncompressed TIFF only the part of each row that is needed.
    with gdal_settings("Training on scenes", GTIFF_DIRECT_IO="YES"):
        if key not in _kept:
            while len(_kept) >= _MOST_KEPT:
                _kept.pop(next(iter(_kept)))[1].close()
            stack = ExitStack()
            _kept[key] = stack.enter_context(opening()), stack
        _kept[key] = _kept.pop(key)
        yield _kept[key][0]


def close_all() -> None:
    while _kept:
        with gdal_settings("Training on scenes"):
            _kept.popitem()[1][1].close()


atexit.register(close_all)
if hasattr(os, "register_at_fork"):  # a loader's workers would share each file's position
    os.register_at_fork(before=close_all)
