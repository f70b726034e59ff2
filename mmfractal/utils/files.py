"""Writing files so that an interruption never leaves one that looks complete."""

import errno
import glob
import os
import re
import secrets
import shutil
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from mmfractal.errors import UserError, listing

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_NAME_BYTES = 160  # of 255, so that a scratch name is never too long
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 2**16


class FullDiskError(OSError):
    """No ``UserError``, since it ends a run that would go on after one bad input."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of ``path`` once the block has succeeded."""
    with scratch_beside(path) as scratch:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A hidden path for a file or a folder, which is removed afterwards.

    No two writers get the same one. Those that killed writers of ``path`` left are removed.
    """
    prefix = _scratch_prefix(path)
    scratch = path.with_name(f"{prefix}{_HOST}-{os.getpid()}-{secrets.token_hex(3)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for abandoned in _abandoned_scratch(path.parent.absolute(), os.getpid()):
            if abandoned.name.startswith(prefix):
                _remove(abandoned)
        yield scratch
    except FullDiskError:
        raise
    except Exception as error:
        if cause := _lack_of_room(error, scratch):
            raise FullDiskError(
                f"The disk of {path.parent} is full ({cause.strerror}). Free some space, or choose "
                f"another place for the output."
            ) from error
        raise
    finally:
        _remove(scratch)


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def remove_scratch(path: Path) -> None:
    """Of every writer of ``path``, on any machine. For the holder of a lock on it."""
    for scratch in path.parent.glob(f"{glob.escape(_scratch_prefix(path))}*partial"):
        scratch.unlink(missing_ok=True)


def refuse_to_replace(*paths: Path) -> None:
    """Raise if any of these exists. The caller has found that they would not be our own."""
    if found := [path for path in paths if os.path.lexists(path)]:
        raise UserError(
            f"No command may overwrite your files, and this would replace {listing(found)}, which "
            f"it did not write, or which was edited since. Move that away, or choose another place "
            f"for the output."
        )


def _lack_of_room(error: Exception, scratch: Path) -> OSError | None:
    """GDAL and others report a full disk as some other fault, so try to write more."""
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return error
    try:
        for path in files_in(scratch) if scratch.is_dir() else [scratch]:
            with path.open("ab") as file:
                file.write(bytes(_PROBE_BYTES))
    except OSError as refusal:
        return refusal if refusal.errno in _NO_ROOM else None
    return None


def _remove(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    with suppress(OSError):
        scratch.unlink()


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
