"""The folder that ``predict`` writes into, where it replaces only files of its own."""

import hashlib
import json
import os
import signal
import threading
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
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

Record = dict[str, Any]
Writer = Callable[[list[Record], Path], None]


class Outputs:
    """A file that the user has edited since it was written counts as the user's."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._ledger = folder, folder / LEDGER
        self._written = set(self._ledger.read_bytes().split() if self._ledger.is_file() else ())

    def is_free(self, relative: str) -> bool:
        """Whether writing there loses nothing of the user's."""
        if not os.path.lexists(path := self.folder / relative):
            return True
        return path.is_file() and _fingerprint(relative, path) in self._written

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
            if (line := _fingerprint(claimed, scratch)) not in self._written:
                with self._ledger.open("ab") as ledger:
                    ledger.write(b"\n" + line)
                self._written.add(line)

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
