"""One CSV or TSV file of images and their labels."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from mmfractal.errors import UserError, listing
from mmfractal.io.folders import IMAGE_SUFFIXES, split_named
from mmfractal.io.samples import Sample
from mmfractal.io.tables import SPLIT_HEADINGS, Row, read_table
from mmfractal.io.tree import UNSPLIT, words_of

from .image_index import ImageIndex

_FILE_WORDS = {"id", "image", "img", "file", "filename", "filepath", "filepaths", "path", "name"}
_LABEL_WORDS = {"label", "labels", "class", "category", "target", "breed", "species", "diagnosis"}
_ROWS_SAMPLED = 200
# What spreadsheets and pandas write in place of a value.
_NO_LABEL = re.compile(r"|nan|NaN|NULL|N/A|#N/A|#[A-Z/0]+[!?]")


def option(setting: str) -> str:
    return f"--cfg-options recipe.{setting} (outside a recipe, the data set's option of that name)"


def is_label_heading(heading: str) -> bool:
    """``class_name`` is one, and ``label_source`` is not."""
    words = set(words_of(heading)) - {"name", "id"}
    return bool(words) and words <= _LABEL_WORDS


def _without_one_hot(rows: list[Row]) -> list[Row]:
    """A file's column, and then one of 0 and 1 for each class -> the columns file and label."""
    (line, (first, *classes)), *body = rows
    marks = [[cell.removesuffix(".0") for cell in row.cells[1:]] for row in body]
    is_one_hot = sum(own.count("1") == 1 for own in marks) > len(marks) / 2
    is_one_hot &= all({*own} <= {"0", "1"} and len(own) == len(classes) > 1 for own in marks)
    if not is_one_hot or any(map(is_label_heading, classes)):
        return rows
    labels = ([n for n, mark in zip(classes, own, strict=True) if mark == "1"] for own in marks)
    pairs = zip(body, labels, strict=True)
    body = [Row(row.line, [row.cells[0], name]) for row, names in pairs for name in names or [""]]
    return [Row(line, [first, "label"]), *body]


class OtherTable(UserError):
    """It is not about these images."""


def read_entries(file: Path, index: ImageIndex, columns: Sequence[str] | None) -> list[Sample]:
    """Each image once. Raises ``UserError`` unless it is a table of images and labels."""
    rows = read_table(file) if columns else _without_one_hot(read_table(file))
    width = len(rows[0].cells)
    if width < 2:
        raise OtherTable(
            f"{file} has one column, from line {rows[0].line} on. It needs a file and a label in "
            f"each row, with a comma, a semicolon or a tab between them."
        )
    if len(rows) == 1 and not any(map(index.find, rows[0].cells)):
        raise OtherTable(f"{file} has headings, but no rows.")
    if columns:
        headings, rows = rows[0].cells, rows[1:]
        files, labels = _given_columns(file, headings, columns)
    else:
        files = _file_column(file, rows, index)
        has_headings = not _is_data(rows, files, index)
        headings = rows[0].cells if has_headings else [""] * width
        rows = rows[has_headings:]
        labels = _label_column(file, headings, files, has_headings)
    splits = next((n for n, name in enumerate(headings) if name.lower() in SPLIT_HEADINGS), None)
    if splits is not None and not any(split_named(row.cells[splits]) for row in rows):
        splits = None  # it means something else, such as the source
    samples, first = [], dict[tuple[str, ...], tuple[int, Sample]]()
    for row in rows:
        sample = _sample(row, index, width, (files, labels, splits))
        line, earlier = first.setdefault(sample.images, (row.line, sample))
        fault = sample.fault
        if not fault and earlier is not sample and earlier != sample:
            what = "another split" if earlier.label == sample.label else repr(earlier.label)
            fault = f"{sample.images[0]} has {what} in line {line}. An image can have only one."
        if fault:
            fault = f"In {file}, line {row.line}, {fault}"
            samples.append(sample._replace(images=("",), fault=fault))
        elif earlier is sample:
            samples.append(sample)
    if not samples:
        raise UserError(f"{file} has no rows below its headings.")
    return samples


def _sample(
    row: Row, index: ImageIndex, width: int, columns: tuple[int, int, int | None]
) -> Sample:
    files, labels, splits = columns
    name, label = row.cells[files], unicodedata.normalize("NFC", row.cells[labels])
    label = re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)  # pandas writes 1.0 if a column has a gap
    split = UNSPLIT if splits is None else split_named(row.cells[splits]) or UNSPLIT
    found = index.find(name)
    if len(row.cells) > width:
        fault = f"it has {len(row.cells)} cells, not {width}. Put a cell with a comma in quotes."
    elif "\n" in name + label:
        fault = "a cell runs on into the next lines. Close its quotation mark."
    elif splits is not None and not split:
        fault = f"its split is {row.cells[splits]!r}, not train, val or test."
    elif not found:
        fault = f"there is no image {name!r}."
    elif len(found) > 1:
        fault = (
            f"{name!r} could be {listing(found, 3)}. Write more of its path, or name the images' "
            f"folder with {option('image_folder=DIR')}."
        )
    elif _NO_LABEL.fullmatch(label):
        fault = f"{name} has no label{f', but {label}' if label else ''}."
    else:
        return Sample((str(found[0]),), label, split, name=found[0].stem)
    return Sample(("",), label, split, fault=fault)


def _given_columns(file: Path, headings: list[str], columns: Sequence[str]) -> tuple[int, int]:
    names = [] if isinstance(columns, str) else list(map(str, columns))
    if len(names) != 2 or not set(names) <= set(headings):
        raise UserError(
            f"columns must be two headings of {file}, the file's and the label's, not {columns!r}. "
            f"It has {listing(headings, 20)}."
        )
    return headings.index(names[0]), headings.index(names[1])


def _file_column(file: Path, rows: list[Row], index: ImageIndex) -> int:
    """Row numbers and numeric labels may name images too, so a heading and a suffix count more."""
    sample = rows[:: -(-len(rows) // _ROWS_SAMPLED)]

    def fit(column: int) -> tuple[bool, bool, bool, int]:
        cells = {cell for cell in {row.cells[column] for row in sample} if index.find(cell)}
        words = set(words_of(rows[0].cells[column]))
        is_named = bool(words & _FILE_WORDS) and not words & _LABEL_WORDS
        has_suffix = any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells)
        return bool(cells), has_suffix, is_named, len(cells)

    fits = [fit(column) for column in range(len(rows[0].cells))]
    best = fits.index(max(fits))
    is_of_labels = _LABEL_WORDS & set(words_of(rows[0].cells[best])) and not fits[best][1]
    if not fits[best][0] or is_of_labels:
        raise OtherTable(
            f"No column of {file} names images that are there: line {rows[-1].line} has "
            f"{listing(map(repr, rows[-1].cells))}. Put the images in a folder beside it, or name "
            f"their folder with {option('image_folder=DIR')}."
        )
    return best


def _is_data(rows: list[Row], files: int, index: ImageIndex) -> bool:
    """Whether the first row is. It must not pass for headings when its image is missing."""
    first, name = rows[0].cells, rows[0].cells[files]
    if index.find(name) or name.lower().endswith(IMAGE_SUFFIXES) or re.search(r"\d", name):
        return True
    repeats = len(first) == 2 and any(row.cells[1 - files] == first[1 - files] for row in rows[1:])
    return repeats and not _FILE_WORDS & set(words_of(name))


def _label_column(file: Path, headings: list[str], files: int, has_headings: bool) -> int:
    others = [
        column
        for column, name in enumerate(headings)
        if column != files and name.lower() not in SPLIT_HEADINGS and (name or not has_headings)
    ]
    named = [column for column in others if is_label_heading(headings[column])]
    if len(found := named or others) == 1:
        return found[0]
    if not has_headings:
        raise UserError(
            f"{file} has {len(headings)} columns. Give it headings, such as file,label."
        )
    if not found:
        raise OtherTable(f"{file} has no column of labels. Add one, with the heading label.")
    example = f"columns=[{headings[files]},{headings[found[0]]}]"
    raise UserError(
        f"The labels of {file} could be in the columns {listing((headings[n] for n in found), 9)}. "
        f"Name the file's column and the label's with {option(example)}."
    )
