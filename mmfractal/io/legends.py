"""The files that say which value or colour of a mask stands for which class."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mmfractal.errors import UserError, refuse_samples
from mmfractal.utils.reporting import csv_text

from .annotations.objects import class_name
from .class_maps import Colour, MaskValue
from .lists import listed_classes, numbered_lines

LABEL_MAP, CLASS_TABLE = "labelmap.txt", "_classes.csv"
IGNORED_NAMES = ("ignore", "ignored", "__ignore__")
_LABEL_LINE = re.compile(r"(.+?)\s*:\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:[^:]*){0,2}")
_NAME_TITLE = re.compile("class|name|label", re.IGNORECASE)


class LegendEntry(NamedTuple):
    name: str
    number: int
    colour: Colour | None = None

    @property
    def is_ignored(self) -> bool:
        return self.name.lower() in IGNORED_NAMES


@dataclass(frozen=True)
class Legend:
    source: str
    entries: Sequence[LegendEntry]
    #: Whether the colours are what counts, and the numbers only the order of the lines.
    is_of_colours: bool = False


def find_legend(*folders: Path) -> Legend | None:
    """That of the first of ``folders`` to have one."""
    for folder in folders:
        for name, read in _READERS.items():
            if (path := folder / name).is_file():
                entries = [entry._replace(name=class_name(entry.name)) for entry in read(path)]
                if not entries:
                    raise UserError(
                        f"{path} names no class. Give it lines such as {_EXAMPLES[read]!r}, or "
                        f"remove it."
                    )
                return Legend(str(path), entries, read is _read_label_map)
    return None


def _read_label_map(path: Path) -> Iterator[LegendEntry]:
    """CVAT's ``name:red,green,blue:parts:actions``."""
    lines = numbered_lines(path)
    header = next((n for n, (_, line) in enumerate(lines) if "color_rgb" in line), -1)
    if not any(_LABEL_LINE.fullmatch(line) for _, line in lines[: header + 1]):
        del lines[: header + 1]  # what stands above it is a title
    lines = [(place, line) for place, line in lines if not line.startswith("#")]
    for number, (place, line) in enumerate(lines):
        match = _LABEL_LINE.fullmatch(line)
        if match and max(colour := (int(match[2]), int(match[3]), int(match[4]))) < 256:
            yield LegendEntry(match[1], number, colour)
        else:
            _refuse_line(path, place, line, "a name and a colour, as in 'road:128,64,128::'")


def _read_class_table(path: Path) -> Iterator[LegendEntry]:
    """Roboflow's ``value, name``. What stands above its header is a title."""
    lines = [(place, line) for place, line in numbered_lines(path) if line.strip(',;\t" ')]
    header = next((n for n, (_, line) in enumerate(lines) if _is_header(line)), -1)
    titles = re.findall(r"[^,;\t]*\w[^,;\t]*", lines[header][1])[1:] if header >= 0 else []
    column = next((n for n, title in enumerate(titles) if _NAME_TITLE.search(title)), 0)
    for place, line in lines[header + 1 :]:
        # The value comes first, so what follows it is the separator.
        if not (start := re.match(r'"?\s*(\d+)(?:\.0+)?\s*"?\s*([,;\t])', line)):
            _refuse_line(path, place, line, "a value and a name, as in '1, road'")
            continue
        cells = next(csv.reader([line[start.end() :]], delimiter=start[2], skipinitialspace=True))
        cells = cells[column : column + 1] if len(titles) > 1 else cells
        # Roboflow does not quote a name that holds a comma.
        name = f"{start[2]} ".join(filter(None, map(str.strip, cells)))
        if not name:
            _refuse_line(path, place, line, "a name after the value")
            continue
        yield LegendEntry(name[1:] if csv_text(name[1:]) == name else name, int(start[1]))


def _is_header(line: str) -> bool:
    return bool(re.match(r'"?\s*(pixel[ _]?value|value|id|index)\s*"?\s*[,;\t]', line, re.I))


def _read_names(path: Path) -> Iterator[LegendEntry]:
    """LabelMe's, where the first class is 0."""
    names = (name for name in listed_classes(path) if name != "__ignore__")
    return (LegendEntry(name, number) for number, name in enumerate(names))


def _refuse_line(path: Path, place: int, line: str, expected: str) -> None:
    refuse_samples([f"{path}, line {place}: expected {expected}, but it is {line!r}."])


_READERS = {
    LABEL_MAP: _read_label_map,
    "label_map.txt": _read_label_map,
    CLASS_TABLE: _read_class_table,
    "class_names.txt": _read_names,
}
_EXAMPLES = {
    _read_label_map: "road:128,64,128::",
    _read_class_table: "1, road",
    _read_names: "road",
}


def legend_name(values: Sequence[MaskValue]) -> str:
    return CLASS_TABLE if isinstance(values[0], int) else LABEL_MAP


def write_legend(path: Path, classes: Sequence[str], values: Sequence[MaskValue]) -> None:
    """As Roboflow does for numbers, and as CVAT does for colours."""
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        is_table = legend_name(values) == CLASS_TABLE
        file.write("Pixel Value, Class\r\n" if is_table else "# label:color_rgb:parts:actions\n")
        for name, value in zip(classes, values, strict=True):
            if isinstance(value, int):
                table.writerow([value, csv_text(name)])
            else:
                file.write(f"{name}:{','.join(map(str, value))}::\n")
