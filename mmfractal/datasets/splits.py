"""Which files make up a split: by their stems, by a list, or by holding some out."""

from pathlib import Path

from mmfractal.errors import UserError

from .images import IMAGE_SUFFIXES, Sample, existing_folder, find_images, read_lines

_HELD_OUT_EVERY = 5


def images_by_stem(folder: str | Path) -> dict[str, Path]:
    """Each image under ``folder``, by its relative path without the suffix."""
    found: dict[str, Path] = {}
    for path in find_images(folder):
        stem = path.relative_to(existing_folder(folder)).with_suffix("").as_posix()
        if found.setdefault(stem, path) != path:
            raise UserError(f"{found[stem]} and {path} differ only in their suffix. Keep one.")
    if not found:
        raise UserError(f"{folder} holds no images.")
    return found


def listed_stems(path: str | Path) -> list[str]:
    """The names in a list file, which may carry their suffix."""
    names = (line.replace("\\", "/") for line in read_lines(path))
    return [n.rpartition(".")[0] if n.lower().endswith(IMAGE_SUFFIXES) else n for n in names]


def held_out(names: list[Sample], split: str) -> list[Sample]:
    """Splits data that has no splits: every fifth, from the last, is not for ``train``."""
    held = range(len(names) - 1, 0, -_HELD_OUT_EVERY)
    return [name for index, name in enumerate(names) if (index in held) != (split == "train")]
