"""Writing figures and numbers, with users' names kept as text."""

import csv
import json
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from .files import refuse_to_replace, replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def plot_text(text: object) -> str:
    """Matplotlib reads what stands between two dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def csv_text(text: str) -> str:
    """Spreadsheets run a cell that begins like a formula."""
    return f"'{text}" if text.lstrip("'").startswith(_FORMULA_STARTS) else text


def from_csv_text(cell: str) -> str:
    """Undoes ``csv_text``."""
    return cell[1:] if cell[:1] == "'" and cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:], dpi=110)


def save_json(content: Any, path: Path) -> None:
    """Tensors and arrays become lists."""
    text = json.dumps(content, indent=1, default=lambda values: values.tolist())
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_json_object(path: Path) -> dict[str, Any]:
    """To tell our earlier result from a user's file of that name. Empty for any other file."""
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
    record, picture = (Path(out).expanduser() / f"{name}.{kind}" for kind in ("json", "png"))
    if read_json_object(record).keys() != numbers.keys():
        refuse_to_replace(record, picture)
    save_json(numbers, record)
    save_figure(figure, picture)
    return numbers
