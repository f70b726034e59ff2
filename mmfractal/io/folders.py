"""Finding folders, and the images in them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from mmfractal.errors import UserError, listing
from mmfractal.utils.once import warn_once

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


def existing_folder(path: str | Path, fix: str = "Point --data-root at your data.") -> Path:
    folder = Path(path).expanduser()
    if not folder.is_dir():
        beside = subfolders(folder.parent) if folder.parent.is_dir() else []
        found = f" ({folder.parent} holds {listing(beside)})" if beside else ""
        raise UserError(f"There is no folder {folder}{found}. {fix}")
    return folder


def existing_data(path: str | Path) -> Path:
    """A ``--data-root``, which is a folder or a list of samples."""
    return file if (file := Path(path).expanduser()).is_file() else existing_folder(path)


def subfolders(folder: Path) -> list[str]:
    """Without ``work_dirs``, which ``train --data-root .`` puts among the data."""
    entries = (entry for entry in os.scandir(folder) if not entry.is_file(follow_symlinks=False))
    return _folders_among(folder, (entry.name for entry in entries if entry.name != "work_dirs"))


def _folders_among(parent: Path, names: Iterable[str]) -> list[str]:
    paths = (parent / name for name in names if not is_stray(name))
    return sorted(path.name for path in paths if _leads_on(path) and path.is_dir())


def _leads_on(path: Path) -> bool:
    """False, with a warning, for a link to nothing or to a folder that holds the link."""
    if not path.is_symlink():
        return True
    if not path.exists():
        warn_once("broken link", f"The link {path} leads nowhere. Such links are skipped.")
        return False
    if path.is_dir() and any(up.resolve().is_relative_to(path.resolve()) for up in _parents(path)):
        message = f"The link {path} leads back to {path.resolve()}. Such links are skipped."
        warn_once("looping link", message)
        return False
    return True


def _parents(path: Path) -> Sequence[Path]:
    """``Path.absolute`` would make the working folder a parent of ``../photos``."""
    return [path.parent, *Path(os.path.abspath(path)).parents]  # noqa: PTH100


def _image_folders(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that has images, and their names. Links come last, and repeat no folder."""
    tops, seen = [root], set[Path]()
    for top in tops:
        for name, folders, files in os.walk(top):
            parent = Path(name)
            if (real := parent.resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = _folders_among(parent, [*folders, *filterfalse(_is_image, files)])
            tops += [parent / folder for folder in folders if (parent / folder).is_symlink()]
            if images := [file for file in files if _is_image(file)]:
                yield parent, images


def _is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_stray(name)


def find_images(folder: str | Path) -> list[Path]:
    """The images in ``folder`` and below it, sorted, whatever the case of their suffix."""
    folders = _image_folders(existing_folder(folder))
    return sorted((inner / name for inner, names in folders for name in names), key=str)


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


def matching_images(
    folders: Sequence[str | Path], stems: Iterable[str] | None = None
) -> tuple[list[str], list[dict[str, Path]]]:
    """``stems``, or else every stem in any of the folders; and each folder's images by stem.

    A link that repeats a folder adds no stems, but serves those that are asked for. So several
    folders of images may share one of masks.
    """
    contents = [images_by_stem(folder) for folder in folders]
    wanted = sorted(set().union(*contents)) if stems is None else list(stems)
    for folder, files in zip(folders, contents, strict=True):
        missing = [stem for stem in wanted if stem not in files]
        names = {_real_stem(p.with_suffix("")): p.name for p in files.values()} if missing else {}
        for stem in missing:
            if name := names.get(_real_stem(path := existing_folder(folder) / stem)):
                files[stem] = path.with_name(name)
    return wanted, contents


def _real_stem(path: Path) -> tuple[str, str]:
    return os.path.realpath(path.parent), path.name
