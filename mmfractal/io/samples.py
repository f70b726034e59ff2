"""A sample of any task, and ``samples.csv``, which lists them."""

import csv
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mmfractal.errors import UserError, listing
from mmfractal.utils.reporting import csv_text

from .folders import split_named
from .tables import Row, read_table
from .tree import UNSPLIT

SAMPLES_FILE = "samples.csv"


class Sample(NamedTuple):
    images: tuple[str, ...]  # one for each date
    label: str  # a class, or the file of a mask or of objects
    split: str = UNSPLIT
    #: Samples of one group stay in one split.
    group: str = ""
    #: What lists of a split call it.
    name: str = ""
    #: Why it cannot be used.
    fault: str = ""
    #: Its label file's part, if that has been read.
    content: Any = None


def columns(dates: int) -> list[str]:
    return [*(["image"] if dates == 1 else ["before", "after"]), "label", "split", "group"]


def list_advice(label: str, dates: int = 1) -> str:
    """How a refusal of a layout ends."""
    return (
        f"For any layout, you can list the samples in a CSV file and give that as --data-root. "
        f"Its label is {label}, its last two columns are optional, and its columns are "
        f"{','.join(columns(dates))}"
    )


def is_list(data_root: str | Path) -> bool:
    return Path(data_root).expanduser().is_file()


def read_samples(path: str | Path, dates: int = 1, labels_are_files: bool = True) -> list[Sample]:
    """Paths start from the list's folder. A sample without a split is for training."""
    file = Path(path).expanduser()
    first, *rows = read_table(file)
    headings, wanted = [cell.lower() for cell in first.cells], columns(dates)
    if not rows or any(headings.count(name) != 1 for name in wanted[:-2]):
        raise UserError(
            f"{file} needs a row for each sample, under the headings {','.join(wanted)}, of which "
            f"the last two are optional. It has {len(rows):,} rows under {listing(first.cells, 9)}."
        )
    places = [headings.index(name) if name in headings else None for name in wanted]

    @cache
    def real(folder: str) -> str:
        # As the system would, also where the list's own folder is a link.
        joined = file.parent / Path(folder).expanduser()
        return os.path.realpath(joined) if ".." in joined.parts else str(joined)

    def located(cell: str) -> str:
        folder, slash, name = cell.replace("\\", "/").rpartition("/")
        return cell and os.path.join(real(folder or slash), name)  # noqa: PTH118

    def sample(row: Row) -> Sample:
        *cells, label, split, group = ("" if n is None else row.cells[n] for n in places)
        if split and not split_named(split):
            raise UserError(f"In {file}, line {row.line}, {split!r} is not train, val or test.")
        images, label = tuple(map(located, cells)), located(label) if labels_are_files else label
        files = [*images, *[label] * (labels_are_files and bool(label))]
        fault = next((f"there is no file {f!r}" for f in files if not os.path.exists(f)), "")  # noqa: PTH110
        if len(row.cells) > len(headings):
            fault = "there are more cells than headings. Put a cell with a comma in quotes"
        elif not (label or labels_are_files):
            fault = f"{cells[-1]} has no label"
        elif earlier.setdefault(images, (row.line, label))[1] != label:
            fault = f"{cells[-1]} has another label than in line {earlier[images][0]}"
        fault = fault and f"In {file}, line {row.line}, {fault}."
        return Sample(images, label, split_named(split) or UNSPLIT, group, fault=fault)

    earlier: dict[tuple[str, ...], tuple[int, str]] = {}
    samples = list(dict.fromkeys(map(sample, rows)))
    has_splits = any(each.split for each in samples)
    return [s._replace(split=s.split or "train") if has_splits else s for s in named(samples)]


def named(samples: list[Sample]) -> list[Sample]:
    """Each by its last image's path below the folder that holds them all, without the suffix."""
    start = os.path.commonprefix([s.images[-1] for s in samples]).rfind(os.sep) + 1  # noqa: RUF071
    return [s._replace(name=os.path.splitext(s.images[-1][start:])[0]) for s in samples]  # noqa: PTH122


def write_samples(
    path: Path, folder: Path, samples: Iterable[Sample], labels_are_files: bool
) -> None:
    """With paths that start from ``folder``, where the list is to lie."""
    leading = cache(lambda inner: os.path.relpath(os.path.realpath(inner), folder.resolve()))

    def relative(file: str) -> str:
        inner, name = os.path.split(file)
        return file and f"{leading(inner)}/{name}".removeprefix("./")

    with path.open("w", encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        table = csv.writer(file)
        for number, each in enumerate(samples):
            if not number:
                table.writerow(columns(len(each.images)))
            label = relative(each.label) if labels_are_files else each.label
            cells = *map(relative, each.images), label, each.split, each.group
            table.writerow(map(csv_text, cells))
