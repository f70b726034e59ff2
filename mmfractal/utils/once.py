"""Warnings that one command gives once, however many files and loader processes meet the cause."""

import mmap
import warnings

_TOPICS = ("looping link", "broken link", "dark image", "clipped image")
# Forked processes share this memory. Python's own record of warnings is lost with each worker.
_given = mmap.mmap(-1, len(_TOPICS))


def warn_once(topic: str, message: str) -> None:
    slot = _TOPICS.index(topic)
    if not _given[slot]:
        _given[slot] = 1
        warnings.warn(message, stacklevel=2)


def forget_warnings() -> None:
    _given[:] = bytes(len(_TOPICS))
