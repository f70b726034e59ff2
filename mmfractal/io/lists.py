"""Text files with one entry a line."""

import re
from pathlib import Path

from mmfractal.errors import UserError

from .failures import SAVE_AS_UTF8, read_errors
from .folders import IMAGE_SUFFIXES

# "label" and "name" are likelier to be classes, and so is "#" among characters.
_TITLE = re.compile(
    r"#\s.+|.+:|class|(class|label|category)[ _]?name|(.*[ _])?(classes|labels|categories|names)",
    re.IGNORECASE,
)


def read_lines(path: str | Path) -> list[str]:
    """The non-blank lines of a list file, stripped."""
    return [line for _, line in numbered_lines(path)]


def numbered_lines(path: str | Path) -> list[tuple[int, str]]:
    """``read_lines``, each with the number that an editor shows."""
    with read_errors(path, "list"):
        text = Path(path).read_text(encoding="utf-8-sig")
        if "\0" in text:  # UTF-16 without a BOM passes for UTF-8
            raise ValueError(f"it holds null characters. {SAVE_AS_UTF8}")
    return [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]


def listed_classes(path: str | Path) -> list[str]:
    """The names in a list whose order numbers them, so that a title would shift them all."""
    lines = numbered_lines(path)
    if len(lines) > 1 and _TITLE.fullmatch(lines[0][1]):
        raise UserError(
            f"{path}, line {lines[0][0]}: {lines[0][1]!r} looks like a title, but would be class "
            f"0. Delete that line, or if it is a class, give it another name."
        )
    return [line for _, line in lines]


def listed_stems(path: str | Path) -> list[str]:
    """The names in a list file, which may carry their suffix."""
    names = (line.replace("\\", "/") for line in read_lines(path))
    return [n.rpartition(".")[0] if n.lower().endswith(IMAGE_SUFFIXES) else n for n in names]


def list_of(root: Path, split: str) -> Path | None:
    """The file that lists the names of that split, if there is one."""
    patterns = (f"[Ll]ist/{split}.[Tt][Xx][Tt]", f"{split}_set.[Tt][Xx][Tt]")
    return next((path for pattern in patterns for path in root.glob(pattern)), None)
