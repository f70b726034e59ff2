"""Finding label files, and the image that each belongs to."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path, PureWindowsPath

from mmfractal.errors import UserError, listing
from mmfractal.io.folders import IMAGE_SUFFIXES
from mmfractal.io.pairing import looks_like_mask
from mmfractal.io.tree import UNSPLIT, Tree, stem_of

from .objects import Annotations

#: For each split, what reads its files.
Readers = dict[str, Callable[[], Annotations]]
#: Adds one label file's image and objects. It is given what finds the image from its stated name.
ReadFile = Callable[[Annotations, Path, Callable[[str], str]], None]

_SNIFFED_FILES = 5


def image_stems(tree: Tree) -> set[str]:
    return {stem_of(name) for names in tree.by_folder(*IMAGE_SUFFIXES).values() for name in names}


def label_files(tree: Tree, suffix: str, mark: bytes) -> list[Path]:
    """Those of the folders in which some hold the pattern ``mark``.

    A file that is named after an image counts without the mark, so that a damaged one is reported.
    """
    found, folders = [], tree.by_folder(suffix)
    stems = image_stems(tree) if folders else set()
    for folder, names in folders.items():
        paired = {name for name in names if stem_of(name) in stems}
        sniffed = [*sorted(paired)[:_SNIFFED_FILES], *names[:_SNIFFED_FILES]]
        if any(holds(folder / name, mark) for name in sniffed):
            found += [folder / n for n in names if n in paired or holds(folder / n, mark)]
    return found


def read_each(tree: Tree, files: list[Path], read_file: ReadFile) -> Annotations:
    found, images = Annotations(), Namesakes(tree)
    for file in files:
        if file.exists() or not images.has(file.name):  # a list may name an unlabelled image
            with found.reading(file):
                read_file(found, file, partial(images.image_of, file))
    found.refuse_twice_annotated()
    return found.with_used_classes()


class Namesakes:
    def __init__(self, tree: Tree) -> None:
        self._split_of, self._by_stem = cache(tree.split_of), defaultdict(list)
        self._words = cache(lambda at: {tree.splits.get(s) or s.name for s in tree.steps(at)})
        self._are_masks: dict[tuple[Path, str], bool] = {}
        for file in tree.files(*IMAGE_SUFFIXES):
            self._by_stem[stem_of(file.name)].append(file)

    def has(self, name: str) -> bool:
        return stem_of(name) in self._by_stem

    def _is_mask(self, file: Path) -> bool:
        """The first of a folder and suffix speaks for all."""
        if (kind := (file.parent, file.suffix)) not in self._are_masks:
            self._are_masks[kind] = looks_like_mask(str(file))
        return self._are_masks[kind]

    def image_of(self, label: Path, stated: str) -> str:
        """The nearest image of the same name, or else of the name ``stated`` inside the file.

        The file's own name comes first, since people rename both and leave the content.
        """
        name, splits = PureWindowsPath(stated).name, (self._split_of(label.parent), UNSPLIT)
        own, named = (
            [f for f in self._by_stem.get(stem_of(each), ()) if self._split_of(f.parent) in splits]
            for each in (label.name, name)
        )
        if len(own) != 1 and (linked := label.parent / stated.replace("\\", "/")).is_file():
            own = [file for file in own if file.parent == label.parent] or [linked]
        if not (found := own or named):
            raise UserError(no_image(label))

        def fit(file: Path) -> tuple[bool, int, bool, bool]:
            ours, theirs = self._words(label.parent), self._words(file.parent)
            is_photo = file.name == name or not self._is_mask(file)
            return is_photo, len(ours & theirs), file.parent == label.parent, file.name == name

        if len(found) > 1:
            best = max(map(fit, found))
            found = [file for file in found if fit(file) == best]
        if len(found) > 1:
            raise UserError(f"{label} could belong to any of {listing(found)}. Keep one.")
        return os.path.normpath(found[0])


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
