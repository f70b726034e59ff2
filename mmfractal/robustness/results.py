"""A study's folder: each finished pass, the settings that it belongs to, and ``results.csv``."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.dist import is_main_process
from PIL import Image

from mmfractal.engine.folder_lock import read_progress
from mmfractal.errors import UserError, listing
from mmfractal.utils.outputs import OutputFolder
from mmfractal.utils.reporting import csv_text, read_json_object, save_csv, save_json, short_paths

FORMAT_VERSION = 1
STATE, TABLE, REPORT = FILES = "study.json", "results.csv", "report.html"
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
        self, outputs: OutputFolder, settings: Mapping[str, Any], versions: Mapping[str, str]
    ) -> None:
        self.outputs, self.folder = outputs, (folder := outputs.folder)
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
        #: What the files call each model.
        self.shown = short_paths(settings["models"])
        self.state = _with_names(self.state, _same_models(self.state["settings"], settings))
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
        for (test, setting), pixels in outcome.examples.items():
            picture = Image.fromarray(pixels)
            picture.thumbnail(_EXAMPLE_SIZE)
            name = (
                self.example_path(test, _renamed_in(setting, self.shown))
                .relative_to(self.folder)
                .as_posix()
            )
            with self.outputs.writing(name) as scratch:
                picture.save(scratch, "JPEG", quality=88)
        with self.outputs.writing(STATE) as scratch:
            save_json(self.recorded(), scratch)

    def recorded(self) -> dict[str, Any]:
        """The state, as the files have it."""
        protocol = dict(self.state["protocol"])
        [protocol["saliency_model"]] = short_paths([protocol["saliency_model"]]).values()
        protocol["models"] = [self.shown.get(name, name) for name in protocol["models"]]
        return _with_names(self.state, self.shown) | {"protocol": protocol}

    def example_path(self, test: str, setting: str) -> Path:
        return self.folder / "examples" / f"{test}_{digest(setting)}.jpg"

    def rows(self) -> list[Row]:
        return [Row(*row) for finished in self.state["passes"].values() for row in finished["rows"]]


def adopt_study(outputs: OutputFolder) -> None:
    if {"settings", "passes"} <= read_json_object(outputs.folder / STATE).keys():
        examples = (f"examples/{path.name}" for path in outputs.folder.glob("examples/*_*.jpg"))
        outputs.adopt([*FILES, *examples])


def renamed(row: Row, names: Mapping[str, str]) -> Row:
    return row._replace(
        model=names.get(row.model, row.model), setting=_renamed_in(row.setting, names)
    )


def _renamed_in(setting: str, names: Mapping[str, str]) -> str:
    """It may end in the name of another model."""
    return re.sub("( from=| reference=)(.*)", lambda m: m[1] + names.get(m[2], m[2]), setting)


def _same_models(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, str]:
    """A model is known by its weights, since its path depends on where the command is typed."""
    old, new = (sorted(s["models"], key=s["models"].get) for s in (stored, given))
    return dict(zip(old, new, strict=False))


def _with_names(state: dict[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    models = {names.get(name, name): held for name, held in state["settings"]["models"].items()}
    passes = {
        key: finished | {"rows": [list(renamed(Row(*row), names)) for row in finished["rows"]]}
        for key, finished in state["passes"].items()
    }
    return state | {"settings": state["settings"] | {"models": models}, "passes": passes}


def write_csv(rows: Iterable[Row], path: Path) -> None:
    lines = ([*map(csv_text, row[:4]), f"{row.value:.4f}", row.images] for row in rows)
    save_csv(Row._fields, lines, path)
