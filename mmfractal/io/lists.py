"""Text files with one entry a line."""

from pathlib import Path

from .failures import SAVE_AS_UTF8, naming
from .folders import IMAGE_SUFFIXES


def read_lines(path: str | Path) -> list[str]:
    """The non-blank lines of a list file, stripped."""
    return [line for _, line in numbered_lines(path)]


def numbered_lines(path: str | Path) -> list[tuple[int, str]]:
    """``read_lines``, each with the number that an editor shows."""
    with naming(path, "list"):
        text = Path(path).read_text(encoding="utf-8-sig")
        if "\0" in text:  # UTF-16 without a BOM passes for UTF-8
            raise ValueError(f"it holds null characters. {SAVE_AS_UTF8}")
    return [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]


def listed_stems(path: str | Path) -> list[str]:
    """The names in a list file, which may carry their suffix."""
    names = (line.replace("\\", "/") for line in read_lines(path))
    return [n.rpartition(".")[0] if n.lower().endswith(IMAGE_SUFFIXES) else n for n in names]
