"""A study's folder: each finished pass, the settings that it belongs to, and ``results.csv``."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.dist import is_main_process
from PIL import Image

from mmfractal.engine.folder_lock import read_progress
from mmfractal.errors import UserError, listing
from mmfractal.utils.files import replacing
from mmfractal.utils.reporting import csv_text, save_csv, save_json

FORMAT_VERSION = 1
STATE = "study.json"
_EXAMPLE_SIZE = (320, 160)


class Row(NamedTuple):
    model: str
    test: str
    setting: str
    metric: str
    value: float
    images: int


class Outcome(NamedTuple):
    rows: list[Row]
    examples: Mapping[tuple[str, str], np.ndarray]  # uint8 RGB, by test and setting


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


class Store:
    """Only the first rank reads and writes, and the others follow it.

    Args:
        settings: all that a pass's result depends on besides its key and its ``inputs``.
    """

    def __init__(
        self, folder: Path, settings: Mapping[str, Any], versions: Mapping[str, str]
    ) -> None:
        self.folder = folder
        fresh: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "settings": settings,
            "passes": {},
        }
        self.state = read_progress(folder / STATE) or fresh
        if self.state.get("format_version") != FORMAT_VERSION:
            raise UserError(
                f"{folder / STATE} is of a later release, or not a study's. Give another --out."
            )
        stored = self.state["settings"]
        if changed := [key for key, value in settings.items() if stored.get(key) != value]:
            self._refuse(listing(changed))
        self.versions = dict(versions)

    def _refuse(self, what: str) -> None:
        raise UserError(
            f"{self.folder} holds results for other {what}, and they must not be mixed. Use the "
            f"settings in its {STATE}, or give another --out."
        )

    def is_finished(self, key: str, inputs: str, labels: str | None) -> bool:
        """A dense pass of release 0.2.0 recorded no ``labels``, and so runs again."""
        if not (finished := self.state["passes"].get(key)):
            return False
        if finished["inputs"] != inputs or finished.get("labels", labels) != labels:
            self._refuse(f"images, labels or settings of {key!r}")
        return finished.get("labels") == labels

    def add(self, key: str, inputs: str, labels: str | None, outcome: Outcome) -> None:
        rows = [list(row) for row in outcome.rows]
        self.state["passes"][key] = {"inputs": inputs, "labels": labels, "rows": rows}
        self.state["versions"] = self.versions
        if not is_main_process():
            return
        for cell, pixels in outcome.examples.items():
            picture = Image.fromarray(pixels)
            picture.thumbnail(_EXAMPLE_SIZE)
            with replacing(self.example_path(*cell)) as scratch:
                picture.save(scratch, "JPEG", quality=88)
        save_json(self.state, self.folder / STATE)

    def example_path(self, test: str, setting: str) -> Path:
        return self.folder / "examples" / f"{test}_{digest(setting)}.jpg"

    def rows(self) -> list[Row]:
        return [Row(*row) for finished in self.state["passes"].values() for row in finished["rows"]]


def write_csv(rows: Iterable[Row], path: Path) -> None:
    lines = ([*map(csv_text, row[:4]), f"{row.value:.4f}", row.images] for row in rows)
    save_csv(Row._fields, lines, path)
