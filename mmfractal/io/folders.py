"""Finding folders, and the images in them."""

import os
import re
from pathlib import Path

from mmfractal.errors import UserError, listing

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
    # OpenCV cannot decode these. Listing them gets them named rather than silently left out.
    *(".heic", ".heif"),
)
_SPLIT_NAME = re.compile(
    r"(?:obj_)?(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)"
    r"[-_ ]?(?:\d*|data|set|images|labels|annotations)"
)


def split_named(name: str) -> str | None:
    """train, val or test, for names such as ``Training``, ``valid`` or ``val2017``."""
    match = _SPLIT_NAME.fullmatch(name.lower())
    return match[match.lastindex or 0] if match else None


def is_stray(name: str) -> bool:
    """Whether a file or folder is one that operating systems and editors leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def existing_folder(path: str | Path) -> Path:
    folder = Path(path).expanduser()
    if not folder.is_dir():
        beside = subfolders(folder.parent) if folder.parent.is_dir() else []
        found = f" ({folder.parent} holds {listing(beside)})" if beside else ""
        raise UserError(f"There is no folder {folder}{found}. Point --data-root at your data.")
    return folder


def subfolders(folder: Path) -> list[str]:
    return sorted(e.name for e in os.scandir(folder) if e.is_dir() and not is_stray(e.name))


def find_images(folder: str | Path) -> list[Path]:
    """The images in ``folder`` and below it, sorted, whatever the case of their suffix."""
    found = []
    for parent, folders, files in os.walk(existing_folder(folder), followlinks=True):
        folders[:] = [name for name in folders if not is_stray(name)]
        names = (name for name in files if name.lower().endswith(IMAGE_SUFFIXES))
        found += [f"{parent}{os.sep}{name}" for name in names if not is_stray(name)]
    return [Path(path) for path in sorted(found)]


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
