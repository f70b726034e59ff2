"""Writing figures and numbers, with users' names kept as text."""

import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .files import replacing


def plot_text(text: object) -> str:
    """Matplotlib reads what stands between two dollar signs as a formula."""
    return str(text).replace("$", r"\$")


def csv_text(text: str) -> str:
    """Spreadsheets run a cell that begins like a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:], dpi=110)


def save_json(content: Any, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(content, indent=1), encoding="utf-8")


def save_csv(header: Sequence[str], rows: Iterable[Sequence[object]], path: Path) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def save_analysis(
    out: str | Path, name: str, figure: Any, numbers: dict[str, Any]
) -> dict[str, Any]:
    """Write ``<name>.png`` and ``<name>.json``, and return ``numbers``."""
    save_figure(figure, Path(out).expanduser() / f"{name}.png")
    save_json(numbers, Path(out).expanduser() / f"{name}.json")
    return numbers
