"""The files under an export's folder: their splits, and which image a label file belongs to."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath

from mmfractal.errors import UserError, listing
from mmfractal.io.folders import IMAGE_SUFFIXES, existing_folder, is_stray, split_named, subfolders

from .objects import Annotations

#: The split of files whose names and folders give none.
UNSPLIT = ""
#: For each split, what reads its files.
Readers = dict[str, Callable[[], Annotations]]

# Folders that only keep images and labels apart.
_BY_KIND = re.compile(
    r"(jpeg|png)?images?|imgs?|photos|pictures|annotations?|annots?|anns?|labels?|xmls?|jsons?",
    re.IGNORECASE,
)
_SNIFFED_FILES = 5


class Tree:
    """Listed once, for all the formats to look at."""

    def __init__(self, root: str | Path) -> None:
        self.root = existing_folder(root)
        self.names: dict[Path, list[str]] = {}
        tops, seen = [self.root], set[tuple[Path, str]]()
        for top in tops:
            self._list(top, tops, seen)
        self.names = dict(sorted(self.names.items()))

    def _list(self, folder: Path, links: list[Path], seen: set[tuple[Path, str]]) -> None:
        """Links come last, and repeat no folder within a split. Splits may share their images."""
        place = folder.resolve(), self.split_of(folder)
        if place in seen or not os.access(folder, os.R_OK | os.X_OK):
            return
        seen.add(place)
        _, _, files = next(os.walk(folder))
        self.names[folder] = sorted(name for name in files if not is_stray(name))
        for inner in (folder / name for name in subfolders(folder)):
            if inner.is_symlink():
                links.append(inner)
            else:
                self._list(inner, links, seen)

    def stamp(self) -> int:
        """Changes whenever a file does."""
        marks = []
        for folder, names in self.names.items():
            for path in (f"{folder}{os.sep}{name}" for name in names):
                with suppress(OSError):  # a link to nothing
                    status = os.stat(path)  # noqa: PTH116
                    marks.append((path, status.st_ino, status.st_size, status.st_ctime_ns))
        return hash(tuple(marks))

    def by_folder(self, *suffixes: str) -> dict[Path, list[str]]:
        """The names with one of those suffixes, in any case."""
        found = {
            folder: [name for name in names if name.lower().endswith(suffixes)]
            for folder, names in self.names.items()
        }
        return {folder: names for folder, names in found.items() if names}

    def files(self, *suffixes: str) -> list[Path]:
        return [at / name for at, names in self.by_folder(*suffixes).items() for name in names]

    def label_files(self, suffix: str, mark: bytes) -> list[Path]:
        """Those of the folders in which some hold the pattern ``mark``.

        A file that is named after an image counts without the mark, so that a damaged one is
        reported.
        """
        found = []
        for folder, names in self.by_folder(suffix).items():
            paired = {name for name in names if stem_of(name) in self._images}
            sniffed = [*sorted(paired)[:_SNIFFED_FILES], *names[:_SNIFFED_FILES]]
            if any(holds(folder / name, mark) for name in sniffed):
                found += [folder / n for n in names if n in paired or holds(folder / n, mark)]
        return found

    def split_of(self, folder: Path) -> str:
        """That of the innermost folder that is named after one."""
        names = reversed(folder.relative_to(self.root).parts)
        return next(filter(None, map(split_named, names)), UNSPLIT)

    def by_split(self, files: Iterable[Path]) -> dict[str, list[Path]]:
        splits, found = {folder: self.split_of(folder) for folder in self.names}, defaultdict(list)
        for file in files:
            found[splits[file.parent]].append(file)
        return found

    @cached_property
    def _images(self) -> dict[str, dict[tuple[str, ...], list[Path]]]:
        """By stem, and then by place."""
        found: dict[str, dict[tuple[str, ...], list[Path]]] = {}
        for folder, names in self.by_folder(*IMAGE_SUFFIXES).items():
            place = self._place(folder)
            for name in names:
                found.setdefault(stem_of(name), {}).setdefault(place, []).append(folder / name)
        return found

    def _place(self, folder: Path) -> tuple[str, ...]:
        names = folder.relative_to(self.root).parts
        return tuple(split_named(name) or name for name in names if not _BY_KIND.fullmatch(name))

    def has_image(self, name: str) -> bool:
        """Whether some image has the stem of that file name."""
        return stem_of(name) in self._images

    def image_of(self, label: Path, stated: str) -> str:
        """The image of the same name, or else of the name ``stated`` inside the label file.

        The file's own name comes first, since people rename both and leave the content.
        """
        place, name = self._place(label.parent), PureWindowsPath(stated).name
        choices = [self._images.get(stem_of(each), {}) for each in (label.name, name)]
        found = next((places[place] for places in choices if place in places), [])
        if not found and (linked := label.parent / stated.replace("\\", "/")).is_file():
            return os.path.normpath(linked)
        if not found:
            split = self.split_of(label.parent)
            elsewhere = (path for paths in (choices[0] or choices[1]).values() for path in paths)
            found = [path for path in elsewhere if self.split_of(path.parent) in (split, UNSPLIT)]
        if len(found) > 1:
            found = [path for path in found if path.name == name] or found
        if len(found) > 1:
            raise UserError(f"{label} could belong to any of {listing(found)}. Keep one.")
        if not found:
            raise UserError(no_image(label))
        return str(found[0])

    def note_unlabelled(self, annotations: Annotations, labels: Sequence[Path]) -> None:
        """Of the images beside those of ``annotations``. ``labels`` are those of every split."""
        used = {Path(image.path) for image in annotations.images}
        stems = {stem_of(path.name) for path in (*labels, *used)}
        for folder in sorted({path.parent for path in used}):
            for name in self.names.get(folder, ()):
                if name.lower().endswith(IMAGE_SUFFIXES) and stem_of(name) not in stems:
                    annotations.note("Images without a label file are left out", folder / name)


def stem_of(name: str) -> str:
    """Archives made on macOS spell accents another way."""
    return unicodedata.normalize("NFC", name.rpartition(".")[0])


def as_on_disk(path: str) -> str:
    """With its accents spelt as its file has them."""
    if path.isascii():
        return path
    folder, slash, name = path.rpartition("/")
    others = (folder + slash + unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return next(filter(os.path.isfile, (path, *others)), path)


def holds(file: Path, pattern: bytes) -> bool:
    """Also in UTF-16, so that the reader gets to say what is wrong with such a file."""
    is_readable = file.is_file() and os.access(file, os.R_OK)
    return is_readable and bool(re.search(pattern, file.read_bytes().replace(b"\0", b"")))


def no_image(label: Path) -> str:
    return f"The label file {label} has no image. Add the image, or remove the file."
