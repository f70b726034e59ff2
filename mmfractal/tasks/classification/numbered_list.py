"""ImageNet's kind of list, with a ``<path> <label>`` in each line."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from mmfractal.errors import UserError, listing
from mmfractal.io.lists import read_lines
from mmfractal.io.tables import TABLE_SUFFIXES

_LINE = re.compile(r"(.+?)\s+(\d+)")


def is_table(file: Path, folder: Path) -> bool:
    """A list of the images under ``folder`` may be called .tsv too."""
    if file.suffix.lower() not in TABLE_SUFFIXES:
        return False
    lines = map(_LINE.fullmatch, read_lines(file))
    return not all(line and (folder / line[1].replace("\\", "/")).is_file() for line in lines)


class NumberedList:
    """Of the images under ``folder``. The file ``synsets``, if it exists, names the labels."""

    def __init__(self, file: Path, folder: Path, synsets: Path) -> None:
        self.file, self._folder, self._synsets = file, folder, synsets

    @cached_property
    def _rows(self) -> list[tuple[str, int]]:
        rows = []
        for line in read_lines(self.file):
            if not (match := _LINE.fullmatch(line)):
                raise UserError(f"{self.file} has the line {line!r}; expected '<path> <label>'.")
            rows.append((match[1].replace("\\", "/"), int(match[2])))
        if not rows:
            raise UserError(f"{self.file} lists no images.")
        return rows

    def _names(self) -> list[str]:
        """What the labels stand for, if the data says."""
        if self._synsets.is_file():
            # ImageNet's own file follows each WordNet ID with its English names.
            names = [re.sub(r"^(n\d{8})\s.*", r"\1", line) for line in read_lines(self._synsets)]
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise UserError(f"{self._synsets} repeats {listing(repeated)}.")
            return names
        pairs = {(label, name.rpartition("/")[0]) for name, label in self._rows}
        labels, folders = zip(*sorted(pairs), strict=True)
        one_each = labels == tuple(range(len(labels))) and len(set(folders)) == len(folders)
        return list(folders) if one_each and all(folders) else []

    def classes(self) -> list[str]:
        return self._names() or [str(n) for n in range(max(n for _, n in self._rows) + 1)]

    def samples(self, folders: Sequence[str], class_count: int) -> list[tuple[str, int]]:
        """A subset's list has numbers of its own, which become the model's by their names."""
        labels = {folder: label for label, folder in enumerate(folders)}
        rows, names = self._rows, self._names()
        is_named = any(name in labels for name in names)
        count = len(names) if is_named else class_count
        if outside := [f"{name} ({label})" for name, label in rows if label >= count]:
            raise UserError(
                f"{self.file} has labels outside the classes 0 to {count - 1}: {listing(outside)}."
            )
        if is_named:
            if unknown := sorted({names[label] for _, label in rows} - labels.keys()):
                raise UserError(
                    f"{self.file} has classes that the model does not: {listing(unknown)}."
                )
            rows = [(path, labels[names[label]]) for path, label in rows]
        elif wrong := [p for p, label in rows if labels.get(_named_folder(p), label) != label]:
            raise UserError(
                f"{self.file} gives {listing(wrong, 2)} another label than the model has for the "
                f"folder. Name the list's classes in {self._synsets}, or do without the list."
            )
        return [(f"{self._folder}/{name}", label) for name, label in rows]


def _named_folder(path: str) -> str:
    """A number may name a shard as well as a class."""
    folder = path.rpartition("/")[0]
    return "" if folder.isdecimal() else folder
