"""Telling our commands' results from the data that they were written among."""

import os
import re
from pathlib import Path

from .outputs import EARLIER_RUNS, LEDGER, read_ledger

_LOG_FOLDER = re.compile(r"\d{8}_\d{6}(_\d+)?")
_RUN_FILE = re.compile(rf"last_checkpoint|{EARLIER_RUNS}|.*\.(pth|py)")


class Results:
    """``path in Results(root)``: a command wrote that file, or everything in that folder.

    This goes by name and opens no result, so an edited one still counts. Only what was written
    into ``root`` or below it counts, so a folder of results can be given as an input.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listed: dict[Path, set[str]] = {}

    def __contains__(self, path: Path) -> bool:
        """``path`` begins with ``root``, as that was spelt."""
        parts, folder = path.relative_to(self._root).parts, self._root
        for depth, part in enumerate(parts):
            listed = self._listed_in(folder)
            if part in listed or "/".join(parts[depth:]) in listed:
                return True
            folder /= part
        if path.is_symlink() or not path.is_dir():
            return False
        try:
            with os.scandir(path) as entries:  # the first file of a data folder ends the search
                verdicts = (path / e.name in self for e in entries if not e.name.startswith("."))
                return next(verdicts, (path / LEDGER).exists()) and all(verdicts)
        except OSError:
            return False

    def _listed_in(self, folder: Path) -> set[str]:
        if folder not in self._listed:
            names = {entry.name for entry in read_ledger(folder)}
            names |= {EARLIER_RUNS} if (folder / LEDGER).exists() else set()
            if logs := log_folders(folder):
                names |= {log.name for log in logs}
                names |= {path.name for path in folder.iterdir() if _RUN_FILE.fullmatch(path.name)}
            self._listed[folder] = names
        return self._listed[folder]


def log_folders(work_dir: Path) -> list[Path]:
    """Of ``train`` and ``test``."""
    named = (path for path in work_dir.glob("2*_*") if _LOG_FOLDER.fullmatch(path.name))
    return sorted(path for path in named if any(path.glob(f"{path.name}*.log")))
