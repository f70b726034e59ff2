"""CSV and TSV files, as programs and spreadsheets save them."""

import csv
import io
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from mmfractal.errors import UserError
from mmfractal.utils.reporting import from_csv_text

from .failures import read_errors

TABLE_SUFFIXES = (".csv", ".tsv")
SPLIT_HEADINGS = ("split", "set", "subset", "dataset", "data set")
_SEPARATORS = "\t;,"  # a comma is the likeliest to be part of a cell
_LINES_SAMPLED = 50


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(path: Path) -> list[Row]:
    """Its rows with their cells stripped, without empty ones and a title above the table.

    All are at least as long as the first. A longer one has something beyond its last column.
    """
    with read_errors(path, "table"):
        text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:  # UTF-16 without a BOM passes for UTF-8
        raise UserError(f"The table {path} holds null characters. Save it as UTF-8.")
    start = [line for line in text.split("\n") if line.strip()][:_LINES_SAMPLED]
    separator = max(_SEPARATORS, key=lambda mark: sum(mark in line for line in start))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    with read_errors(path, "table"):
        for cells in reader:
            cells = [from_csv_text(cell.strip()) for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            rows += [Row(line, cells)] if cells else []
            line = reader.line_num + 1
    if not rows:
        raise UserError(f"The table {path} is empty.")
    usual = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    is_title = (len(row.cells) < usual or sum(map(bool, row.cells)) < min(usual, 2) for row in rows)
    rows = rows[next((place for place, title in enumerate(is_title) if not title), 0) :]
    width = len(rows[0].cells)
    return [Row(line, cells + [""] * (width - len(cells))) for line, cells in rows]
