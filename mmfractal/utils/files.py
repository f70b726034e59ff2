"""Writing files so that an interruption never leaves one that looks complete."""

import glob
import os
import re
import secrets
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from mmfractal.errors import UserError, listing

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_NAME_BYTES = 160  # of 255, so that a scratch name is never too long


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of ``path`` once the block has succeeded.

    No two writers get the same one. Those that killed writers of ``path`` left are removed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = _scratch_prefix(path)
    for abandoned in _abandoned_scratch(path.parent.absolute(), os.getpid()):
        if abandoned.name.startswith(prefix):
            abandoned.unlink(missing_ok=True)
    scratch = path.with_name(f"{prefix}{_HOST}-{os.getpid()}-{secrets.token_hex(3)}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(path: Path) -> None:
    """Of every writer of ``path``, on any machine. For the holder of a lock on it."""
    for scratch in path.parent.glob(f"{glob.escape(_scratch_prefix(path))}*partial"):
        scratch.unlink(missing_ok=True)


def refuse_to_replace(*paths: Path) -> None:
    """Raise if any of these exists. The caller has found that they would not be our own."""
    if found := [path for path in paths if path.exists()]:
        raise UserError(
            f"This would replace {listing(found)}, which this command did not write. Move that "
            f"away, or choose another place for the output."
        )


def _scratch_prefix(path: Path) -> str:
    return f".{os.fsencode(path.name)[:_NAME_BYTES].decode(errors='ignore')}."


@lru_cache
def _abandoned_scratch(folder: Path, asking_process: int) -> list[Path]:
    """By this machine's dead processes. A folder is listed once, not for each of its files."""
    found = []
    for path in folder.glob(".*.partial"):
        if writer := re.search(rf"\.{_HOST}-(\d+)-\w+\.partial$", path.name):
            with suppress(PermissionError):  # another user's, and alive
                try:
                    os.kill(int(writer[1]), 0)
                except ProcessLookupError:
                    found.append(path)
    return found
