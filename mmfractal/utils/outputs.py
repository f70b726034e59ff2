"""The guard on a command's outputs: it replaces and removes only what it wrote itself."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from mmfractal.errors import UserError

from .files import files_in, refuse_to_replace, replacing, scratch_beside

#: A line for each file that a command wrote into the folder.
LEDGER = ".mmfractal-outputs"
LOCK = ".mmfractal.lock"
EARLIER_RUNS = "earlier_runs"


class Entry(NamedTuple):
    job: str
    name: str
    fingerprint: str


class OutputFolder:
    """What one kind of ``job`` writes there. A file that was edited since is the user's.

    Names are relative to the folder, with forward slashes.

    Args:
        takes_empty: for a name that the user gave, as from mktemp. Elsewhere an empty file has a
            meaning, such as an image without objects.
    """

    def __init__(self, folder: str | Path, job: str, takes_empty: bool = False) -> None:
        self.folder, self.job, self._takes_empty = Path(folder).expanduser(), job, takes_empty
        #: The names that this run has written.
        self.written: set[str] = set()
        self._entries = read_ledger(self.folder)

    @contextmanager
    def held(self, *names: str, clears: bool = True) -> Iterator["OutputFolder"]:
        """Be the folder's only writer.

        Args:
            names: files that the run is sure to write, so that it is refused before its work.
            clears: at the end, remove the job's earlier files that this run has not written again.
        """
        self.check(*names)
        with only_writer(self.folder):
            self._entries = read_ledger(self.folder)
            yield self
            if clears:
                self.clear(self.own_files(but=self.written))

    def is_free(self, name: str) -> bool:
        """Whether writing there loses nothing."""
        if not os.path.lexists(path := self.folder / name):
            return True
        return self._is_own(name) or (
            self._takes_empty and path.is_file() and not path.stat().st_size
        )

    def check(self, *names: str) -> None:
        refuse_to_replace(*(self.folder / name for name in names if not self.is_free(name)))

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """``replacing``, unless a file of the user's is there by the time that it is complete."""
        with replacing(self.folder / name) as scratch:
            yield scratch
            self._admit(name, scratch)

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yields an empty folder for any writer. Its files are then taken."""
        with scratch_beside(self.folder / "mmfractal") as stage:
            stage.mkdir()
            yield stage
            self.take(stage)

    def take(self, *stages: Path) -> None:
        """Move their files here, unless any is refused."""
        staged = {p.relative_to(stage).as_posix(): p for stage in stages for p in files_in(stage)}
        self.check(*staged)
        for name, path in staged.items():
            with self.writing(name) as scratch:
                shutil.move(path, scratch)

    def adopt(self, names: Iterable[str]) -> None:
        """Take up the results of a release that did not list them."""
        if not any(entry.job == self.job and entry.name for entry in self._entries):
            for name in names:
                if (self.folder / name).is_file():
                    self._enter(name, _fingerprint(name, self.folder / name))

    def own_files(self, but: Iterable[str] = ()) -> list[str]:
        names = {entry.name for entry in self._entries if entry.job == self.job} - {*but}
        return sorted(name for name in names if self._is_own(name))

    def clear(self, names: list[str], into: Path | None = None) -> None:
        """Delete these own files, or move them ``into`` another folder."""
        if not names:
            return
        for name in names:
            if into:
                (into / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(self.folder / name, into / name)
            else:
                (self.folder / name).unlink()
            with suppress(OSError):  # at the first folder that is not empty
                for parent in Path(name).parents[:-1]:
                    (self.folder / parent).rmdir()
        gone = {*names}
        self._entries = {entry for entry in read_ledger(self.folder) if entry.name not in gone}
        with replacing(self.folder / LEDGER) as scratch:
            scratch.write_text(_lines(self._entries))

    def _admit(self, name: str, scratch: Path) -> None:
        """The ledger comes before the file, so a kill leaves no file that it lacks."""
        fingerprint = _fingerprint(name, scratch)
        self.check(name)
        self._enter(name, fingerprint)
        self.written.add(name)

    def _enter(self, name: str, fingerprint: str) -> None:
        if (entry := Entry(self.job, name, fingerprint)) not in self._entries:
            with (self.folder / LEDGER).open("a") as ledger:
                ledger.write(_lines([entry]))
            self._entries.add(entry)

    def _is_own(self, name: str) -> bool:
        path = self.folder / name
        is_inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        if not (is_inside and os.path.isfile(path)):  # noqa: PTH113 (a name may be too long)
            return False
        fingerprint = _fingerprint(name, path)
        return not self._entries.isdisjoint((self.job, known, fingerprint) for known in (name, ""))


@contextmanager
def output_file(path: str | Path, job: str) -> Iterator[Path]:
    """``OutputFolder.writing``, for a file that the user names. Its folder stays open to others."""
    path = Path(path).expanduser().absolute()
    outputs = OutputFolder(path.parent, job, takes_empty=True)
    outputs.check(path.name)
    with outputs.writing(path.name) as scratch:
        yield scratch


@contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """The system releases the lock of a killed job. filelock closes it in forked workers."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK, blocking=False).acquire()
    except Timeout:
        raise UserError(
            f"{folder} is in use by another run. Wait for that one to end, or give this one "
            f"another folder."
        ) from None
    with lock:
        yield


def earlier_runs(folder: Path) -> list[Path]:
    """Where results were moved aside, the latest first."""
    numbered = (path for path in folder.glob(f"{EARLIER_RUNS}/*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: -int(path.name))


def next_earlier_run(*folders: Path) -> str:
    """A name under each of them that none has yet."""
    numbers = (int(run.name) for folder in folders for run in earlier_runs(folder))
    return f"{EARLIER_RUNS}/{max(numbers, default=0) + 1}"


def read_ledger(folder: Path) -> set[Entry]:
    entries = set()
    with suppress(FileNotFoundError, NotADirectoryError):
        for line in (folder / LEDGER).read_text("ascii", errors="replace").splitlines():
            if line.isalnum():  # release 0.2.0 kept only predict's fingerprints
                entries.add(Entry("predict", "", line))
            with suppress(TypeError, ValueError):  # a line that a kill cut short
                entries.add(Entry(*json.loads(line)))
    return entries


def _lines(entries: Iterable[Entry]) -> str:
    return "".join(f"\n{json.dumps(entry)}" for entry in sorted(entries))


def _fingerprint(name: str, file: Path) -> str:
    digest = hashlib.sha256(os.fsencode(name) + b"\0")
    with file.open("rb") as content:
        while chunk := content.read(2**20):  # a scene's probabilities take gigabytes
            digest.update(chunk)
    return digest.hexdigest()
