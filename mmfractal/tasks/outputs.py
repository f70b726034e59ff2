"""The folder that ``predict`` writes into, which never mixes the results of two runs."""

import hashlib
import json
import os
import shutil
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import Any

from mmengine.logging import print_log

from mmfractal.utils.files import files_in
from mmfractal.utils.outputs import LOCK, OutputFolder, next_earlier_run
from mmfractal.utils.reporting import without_current_folder

RESULTS, TABLE = "predictions.json", "predictions.csv"
_INPUT_KEYS = ("image", "before", "after")
_LABEL_FOLDERS = ("labels/", "predicted_masks/")
_LONGEST_NAME = 255  # bytes, on every common file system
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

Record = dict[str, Any]
Writer = Callable[[list[Record], Path], None]


class Outputs(OutputFolder):
    """The earlier run moves aside at the first new file, and goes once all of it is redone."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "predict")
        self._aside: Path | None = None
        self.adopt(name for name in self._likely_results() if self._is_own(name))

    def claim(self, relative: str) -> str:
        """``relative``, shortened if the disk would refuse it. Raises if the user has that file."""
        parent, slash, name = relative.rpartition("/")
        self.check(relative := parent + slash + _fitting_name(name))
        return relative

    @contextmanager
    def recording(self, more: Mapping[str, Writer] | None = None) -> Iterator[list[Record]]:
        """Yields a list to fill, and saves it as ``RESULTS`` even if the run is cut short.

        Args:
            more: by file name, what writes the records in other formats.
        """
        writers = {RESULTS: _write_json, **(more or {})}
        records: list[Record] = []
        needed = writers.keys() - {TABLE}  # nobody asked for that, so the user's stops no run
        is_new = not self.folder.exists()
        with self.held(*needed, clears=False), Termination() as termination:
            try:
                yield records
            finally:
                termination.waits = True
                for name, write in writers.items() if records else ():
                    with self.writing(self._free_name(name)) as scratch:
                        write(records, scratch)
                if is_new and not any(path.name != LOCK for path in files_in(self.folder)):
                    shutil.rmtree(self.folder, ignore_errors=True)  # a refused run leaves nothing
            self._drop_what_is_redone()

    def records_of(self, names: Sequence[str], work: Callable[[str], Record]) -> Iterator[Record]:
        """What ``work`` gives for each input's name, in their order."""
        return map(work, names)

    def _free_name(self, wanted: str) -> str:
        """What a whole run has found is not given up for a file in its way."""
        path = Path(wanted)
        others = (path.with_stem(f"{path.stem}_{number}").as_posix() for number in count(2))
        if (name := next(filter(self.is_free, chain([wanted], others)))) != wanted:
            warnings.warn(
                f"{self.folder / wanted} is kept as it is, since predict did not write it, or it "
                f"was edited since. This run's is {name}.",
                stacklevel=2,
            )
        return name

    def _admit(self, name: str, scratch: Path) -> None:
        if not self.written and (earlier := self.own_files(but=self._reviewed())):
            self._aside = self.folder / next_earlier_run(self.folder)
            self.clear(earlier, into=self._aside)
        super()._admit(name, scratch)

    def _reviewed(self) -> list[str]:
        """Once the user has corrected a label, the others are accepted ones, and stay with it."""
        names = {entry.name for entry in self._entries if entry.name.startswith(_LABEL_FOLDERS)}
        return [] if all(map(self.is_free, names)) else [*names, "data.yaml"]

    def _drop_what_is_redone(self) -> None:
        if not (aside := self._aside):
            return
        inputs = _predicted_inputs(aside)
        names = {path.relative_to(aside).as_posix() for path in files_in(aside)}
        if (
            inputs <= _predicted_inputs(self.folder)
            if inputs
            else names - {RESULTS} <= self.written
        ):
            shutil.rmtree(aside)
            with suppress(OSError):
                aside.parent.rmdir()
        else:
            print_log(f"The earlier results for other inputs are now in {aside}.", "current")

    def _likely_results(self) -> Iterator[str]:
        """The files beside those that the records name. Release 0.2.0 listed none by name."""
        values = (value for record in _records_in(self.folder) for value in record.values())
        folders = {Path(v).parts[0] for v in values if isinstance(v, str) and self._is_own(v)}
        files = (path for folder in folders for path in files_in(self.folder / folder))
        yield from (RESULTS, TABLE, "data.yaml")
        yield from (path.relative_to(self.folder).as_posix() for path in files)


def _records_in(folder: Path) -> list[Record]:
    with suppress(OSError, TypeError, ValueError):
        return [dict(record) for record in json.loads((folder / RESULTS).read_bytes())]
    return []


def _predicted_inputs(folder: Path) -> set[tuple[object, ...]]:
    done = (record for record in _records_in(folder) if "error" not in record)
    named = ([record.get(key) for key in _INPUT_KEYS] for record in done)
    return {tuple(Path(v).absolute() if isinstance(v, str) else v for v in keys) for keys in named}


def _write_json(records: list[Record], path: Path) -> None:
    path.write_text(json.dumps(without_current_folder(records), indent=1), encoding="utf-8")


class Termination:
    """Makes a signal that would end the process on the spot raise ``SystemExit`` instead."""

    def __init__(self) -> None:
        #: Once set, a signal takes effect only at the end of the block.
        self.waits = False
        self._status = 0
        is_main = threading.current_thread() is threading.main_thread()
        self._taken = [
            s for s in _STOP_SIGNALS if is_main and signal.getsignal(s) == signal.SIG_DFL
        ]

    def __enter__(self) -> "Termination":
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
