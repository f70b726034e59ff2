"""Finding the image that a table's cell names."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from mmfractal.io.folders import IMAGE_SUFFIXES


class ImageIndex:
    """A cell may hold a path or any end of one, with or without its suffix."""

    def __init__(self, root: Path, images: Iterable[Path]) -> None:
        self._by_ending: dict[str, list[Path]] = defaultdict(list)
        self._by_path: dict[str, list[Path]] = defaultdict(list)
        for image in images:
            is_inside = image.parts[: len(root.parts)] == root.parts
            endings = _endings("/".join(image.parts[len(root.parts) * is_inside :]))
            self._by_path[endings[0]].append(image)
            for ending in endings:
                self._by_ending[ending].append(image)
        self._root = root

    def find(self, cell: str) -> list[Path]:
        """Several, if the cell does not tell them apart."""
        name = cell.replace("\\", "/").removeprefix("./")
        if "/" in name and _has_suffix(name) and _is_file(self._root / name):
            return [(self._root / name).resolve() if ".." in name else self._root / name]
        endings = _endings(name)
        found = self._by_ending.get(endings[0])
        # A path of another machine, such as /kaggle/input/pets/train/1.jpg.
        found = found or next((self._by_path[e] for e in endings if e in self._by_path), [])
        if len(found) > 1 and _has_suffix(name):
            return [path for path in found if path.suffix == Path(name).suffix] or found
        return found


def _has_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a cell may be too long for a name
        return False


def _endings(name: str) -> list[str]:
    """Without the suffix, the longest first. macOS stores accents in another form."""
    stem = name.rpartition(".")[0] if _has_suffix(name) else name
    parts = unicodedata.normalize("NFC", stem).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
