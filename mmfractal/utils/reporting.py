"""Writing figures and numbers, with users' names kept as text."""

import csv
import json
import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from .files import replacing
from .outputs import OutputFolder

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    """A file's name may hold bytes that are no UTF-8, which fonts and terminals refuse."""
    return text.encode(errors="backslashreplace").decode()


def plot_text(text: object) -> str:
    """Matplotlib reads what stands between two dollar signs as a formula."""
    return printable(str(text)).replace("$", r"\$")


def csv_text(text: str) -> str:
    """Spreadsheets run a cell that begins like a formula."""
    return f"'{text}" if text.lstrip("'").startswith(_FORMULA_STARTS) else text


def from_csv_text(cell: str) -> str:
    """Undoes ``csv_text``."""
    return cell[1:] if cell[:1] == "'" and cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """What a report calls each: its path from the current folder, or else enough of its end."""
    parts = {path: Path(without_current_folder(path)).parts for path in paths}
    names = {}
    for path, own in parts.items():
        others, kept = {*parts.values()} - {own}, 1 if Path(path).parent == Path.home() else 2
        while any(other[-kept:] == own[-kept:] for other in others):
            kept += 1
        name = without_current_folder(path)
        names[path] = str(Path(*own[1:][-kept:])) if Path(name).is_absolute() else name
    return names


def without_current_folder(content: Any) -> Any:
    """Lists and dictionaries, with the paths in their texts relative where they lie in it."""
    if isinstance(content, dict):
        return {key: without_current_folder(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [without_current_folder(value) for value in content]
    if isinstance(content, str) and os.sep in content:
        return re.sub(rf"(?<![^\s'(]){re.escape(f'{Path.cwd()}{os.sep}')}", "", content)
    return content


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:], dpi=110)


def save_json(content: Any, path: Path) -> None:
    """Tensors and arrays become lists."""
    text = json.dumps(content, indent=1, default=lambda values: values.tolist())
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_json_object(path: Path) -> dict[str, Any]:
    """Empty for any other file, or none."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def save_csv(
    header: Sequence[str], rows: Iterable[Sequence[object]], path: Path, encoding: str = "utf-8"
) -> None:
    """Excel shows accents only with the ``encoding`` utf-8-sig."""
    with replacing(path) as scratch:
        write_csv(header, rows, scratch, encoding)


def write_csv(
    header: Sequence[str], rows: Iterable[Sequence[object]], path: Path, encoding: str
) -> None:
    # A file's name need not be text.
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(chain([header], rows))


def save_analysis(
    out: str | Path, name: str, figure: Any, numbers: dict[str, Any]
) -> dict[str, Any]:
    """Write ``<name>.png`` and ``<name>.json``, and return ``numbers``."""
    outputs, record, picture = OutputFolder(out, f"analyze {name}"), f"{name}.json", f"{name}.png"
    if read_json_object(outputs.folder / record).keys() == numbers.keys():
        outputs.adopt([record, picture])
    with outputs.held(record, picture), outputs.staging() as stage:
        save_json(numbers, stage / record)
        save_figure(figure, stage / picture)
    return numbers
