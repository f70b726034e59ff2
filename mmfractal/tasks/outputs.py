"""The folder that ``predict`` writes into, where it replaces only files of its own."""

import hashlib
import json
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmfractal.errors import UserError
from mmfractal.utils.files import replacing

RESULTS = "predictions.json"
#: A line for each file written: a hash of its name and content.
LEDGER = ".mmfractal-outputs"
_LONGEST_NAME = 255  # bytes, on every common file system
_FILE_KEYS = ("picture", "class_map", "saliency_map", "mask", "geojson")
_RESULT_KEYS = {*_FILE_KEYS, "top", "objects", "error"}
_RELEASED_FOLDERS = (
    "pictures",
    "class_maps",
    "saliency_maps",
    "change_masks",
    "overlays",
    "regions",
)
#: Marks in the ledger a file that may be a result of release 0.1.0, and may be the user's.
_UNSURE = b"?"
_BACKUP = ".bak"
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

Record = dict[str, Any]
Writer = Callable[[list[Record], Path], None]


class Outputs:
    """A file that the user has edited since it was written counts as the user's."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._ledger = folder, folder / LEDGER
        if self._ledger.is_file():
            self._written = set(self._ledger.read_bytes().split())
        else:
            self._written = _released_ledger(folder)
        self._has_kept_one = False

    def _is_listed(self, relative: str, *marks: bytes) -> bool:
        if not (path := self.folder / relative).is_file():
            return False
        fingerprint = _fingerprint(relative, path)
        return any(mark + fingerprint in self._written for mark in marks)

    def is_free(self, relative: str) -> bool:
        """Whether writing there loses nothing of the user's."""
        is_taken = os.path.lexists(self.folder / relative)
        return not is_taken or self._is_listed(relative, b"", _UNSURE)

    def claim(self, relative: str) -> str:
        """``relative``, shortened if the disk would refuse it. Raises if the user has that file."""
        parent, slash, name = relative.rpartition("/")
        relative = parent + slash + _fitting_name(name)
        if not self.is_free(relative):
            raise UserError(
                f"The results could overwrite {self.folder / relative}, which predict did not "
                f"write, or which was edited since. Move it, or choose another --out."
            )
        return relative

    @contextmanager
    def writing(self, claimed: str) -> Iterator[Path]:
        """``replacing``. The ledger comes first, so a kill leaves no file that it lacks."""
        with replacing(self.folder / claimed) as scratch:
            yield scratch
            self._keep_if_unsure(claimed)
            unlisted = set() if self._ledger.exists() else self._written
            unlisted |= {_fingerprint(claimed, scratch)} - self._written
            with self._ledger.open("ab") as ledger:
                ledger.writelines(b"\n" + line for line in unlisted)
            self._written |= unlisted

    def _keep_if_unsure(self, relative: str) -> None:
        if not self._is_listed(relative, _UNSURE) or self._is_listed(relative, b""):
            return
        path = self.folder / relative
        kept = path.rename(self.folder / self.claim(relative + _BACKUP))
        if not self._has_kept_one:
            self._has_kept_one = True
            warnings.warn(
                f"{path} seems to be a result of an earlier release, and is now {kept.name}. "
                f"Other such files are kept in the same way.",
                stacklevel=2,
            )

    @contextmanager
    def recording(self, more: Mapping[str, Writer] | None = None) -> Iterator[list[Record]]:
        """Yields a list to fill, and saves it as ``RESULTS`` even if the run is cut short.

        Args:
            more: by file name, what writes the records in other formats.
        """
        writers = {RESULTS: _write_json, **(more or {})}
        for name in writers:
            self.claim(name)
        records: list[Record] = []
        with _Termination() as termination:
            try:
                yield records
            finally:
                termination.waits = True
                for name, write in writers.items() if records else ():
                    with self.writing(name) as scratch:
                        write(records, scratch)


def _write_json(records: list[Record], path: Path) -> None:
    path.write_text(json.dumps(records, indent=1), encoding="utf-8")


class _Termination:
    """Makes a signal that would end the process on the spot raise ``SystemExit`` instead."""

    def __init__(self) -> None:
        #: Once set, a signal takes effect only at the end of the block.
        self.waits = False
        self._status = 0
        is_main = threading.current_thread() is threading.main_thread()
        self._taken = [
            s for s in _STOP_SIGNALS if is_main and signal.getsignal(s) == signal.SIG_DFL
        ]

    def __enter__(self) -> "_Termination":
        for number in self._taken:
            signal.signal(number, self._stop)
        return self

    def _stop(self, number: int, frame: object) -> None:
        self._status = 128 + number  # as a shell reports it
        if not self.waits:
            self.waits = True
            raise SystemExit(self._status)

    def __exit__(self, kind: object, *_: object) -> None:
        for number in self._taken:
            signal.signal(number, signal.SIG_DFL)
        if self._status and kind is None:
            raise SystemExit(self._status)


def _fitting_name(name: str) -> str:
    """``name``, or if it is too long for a file, its start, a hash of the whole and its suffix."""
    encoded = os.fsencode(name)
    if len(encoded) <= _LONGEST_NAME:
        return name
    end = f"-{hashlib.sha256(encoded).hexdigest()[:12]}{Path(name).suffix}"
    return encoded[: _LONGEST_NAME - len(end)].decode(errors="ignore") + end


def _fingerprint(relative: str, file: Path) -> bytes:
    digest = hashlib.sha256(os.fsencode(relative) + b"\0")
    with file.open("rb") as content:
        while chunk := content.read(2**20):  # a scene's probabilities take gigabytes
            digest.update(chunk)
    return digest.hexdigest().encode()


def _released_ledger(folder: Path) -> set[bytes]:
    """Release 0.1.0 kept none. Files of its runs before the last are only known to be older."""
    if not (recorded := set(_recorded_files(folder))):
        return set()
    ended = (folder / RESULTS).stat().st_ctime_ns
    files = (path for name in _RELEASED_FOLDERS for path in (folder / name).rglob("*"))
    older = (path for path in files if path.is_file() and path.stat().st_ctime_ns <= ended)
    names = recorded | {path.relative_to(folder).as_posix() for path in older}
    return {_UNSURE * (name not in recorded) + _fingerprint(name, folder / name) for name in names}


def _recorded_files(folder: Path) -> list[str]:
    """Those of the last run, as its ``RESULTS`` name them."""
    try:
        records = json.loads((folder / RESULTS).read_bytes())
    except (OSError, ValueError):
        return []
    if not (isinstance(records, list) and all(map(_is_record, records))):
        return []
    names = [record.get(key) for record in records for key in _FILE_KEYS]
    return [RESULTS, *(n for n in names if isinstance(n, str) and (folder / n).is_file())]


def _is_record(entry: Any) -> bool:
    keys = set(entry) if isinstance(entry, dict) else set()
    return bool(keys & {"image", "before"} and keys & _RESULT_KEYS)
