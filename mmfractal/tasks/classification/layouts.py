"""Telling whether a data root's folders or its tables give the classes."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mmengine.logging import print_log

from mmfractal.errors import UserError, listing
from mmfractal.io.folders import IMAGE_SUFFIXES, existing_folder, is_stray, split_named, subfolders
from mmfractal.io.tables import TABLE_SUFFIXES, read_table

from .label_table import is_label_heading, option
from .split_names import is_generic, split_within, words_of
from .table_splits import Tables

_SUBMISSION_WORDS = {"submission", "submissions", "submit", "solution"}


def is_unsplit(root: Path) -> bool:
    """Whether its folders are classes, which hold their images themselves. One may be `train`."""
    names = subfolders(root)
    if len(names) < 2 or "meta" in names or sum(map(_is_split_word, names)) > 1:
        return False
    return all(_holds_images(root / name) or not subfolders(root / name) for name in names)


def _is_split_word(name: str) -> bool:
    """Classes may be called test1 and test2."""
    return name.isalpha() and split_named(name) is not None


def is_for_scoring(name: str) -> bool:
    """Whether a folder cannot be a class. A train is a vehicle, and a coin may be valid."""
    return _is_split_word(name) and name.lower() not in ("train", "valid")


def has_labelled_test(root: Path, tables: Tables | None) -> bool:
    if tables:
        return tables.has_labels("test")
    test, *others = (class_folders_in(split_folder(root, s)) for s in ("test", "train", "val"))
    # Unlabelled images often lie in one folder of another name.
    return len(test) > 1 or any(name in classes for name in test for classes in others)


def _holds_images(folder: Path) -> bool:
    return any(
        p.suffix.lower() in IMAGE_SUFFIXES and not is_stray(p.name) for p in folder.iterdir()
    )


def split_folder(root: Path, split: str) -> Path:
    """``root/split``, or the one folder with another name for that split, such as ``valid``."""
    if (root / split).is_dir() or split not in ("train", "val", "test"):
        return root / split
    names = [name for name in subfolders(root) if split_named(name) == split]
    return root / (names[0] if len(names) == 1 else split)


def lone_training_folder(root: Path) -> Path | None:
    """``root/train``, if it holds class folders and nothing is there to validate on."""
    train = split_folder(root, "train")
    has_more = split_folder(root, "val").is_dir() or (root / "meta").is_dir()
    return train if not has_more and train.is_dir() and is_unsplit(train) else None


def class_folders_in(folder: Path) -> list[str]:
    return subfolders(folder) if folder.is_dir() else []


def find_tables(
    root: Path,
    layout: str | None = None,
    columns: Sequence[str] | None = None,
    image_folder: str | None = None,
) -> Tables | None:
    """None if the folders label the images. The options are those of ``ImageFolder``."""
    if layout == "folders":
        return None
    if layout and layout != "table":
        return _open(root, [_named_table(root, layout)], columns, image_folder)
    candidates = _training_tables(root)
    of_roboflow = {s: split_folder(root, s) / "_classes.csv" for s in ("train", "val", "test")}
    if of_roboflow["train"].is_file() and not candidates:
        return Tables(root, {s: file for s, file in of_roboflow.items() if file.is_file()}, columns)
    if layout or columns or image_folder:
        if not candidates:
            raise UserError(f"{root} holds no CSV or TSV file of training labels.")
        return _open(root, candidates, columns, image_folder)
    return _unless_folders_fit(root, candidates) if candidates else None


def _unless_folders_fit(root: Path, candidates: list[Path]) -> Tables | None:
    train, val = (class_folders_in(split_folder(root, split)) for split in ("train", "val"))
    is_of_classes = is_unsplit(root) and not all(map(is_generic, subfolders(root)))
    unsplit = subfolders(root) if is_of_classes else []
    classes = train or unsplit or val
    if len(classes) > 1:
        candidates = [f for f in candidates if is_generic(f.stem) or _has_label_column(f)]
    try:
        tables = _open(root, candidates, None, None) if candidates else None
    except UserError as error:
        if not classes:
            raise
        message = f"The folders give the classes, since the table does not fit. {error}"
        print_log(message, logger="current", level=logging.WARNING)
        return None
    if tables is None or len(classes) < 2:
        return tables
    if tables.follows_folders(classes) and (train or val or tables.holds_out):
        return None if val or unsplit else tables  # which can hold a fifth out
    raise UserError(
        f"Both {tables.files['train']} and the folders {listing(classes, 3)} label the images, "
        f"and they differ in their labels or splits. Choose with "
        f"{option('layout=table or recipe.layout=folders')}."
    )


def _has_label_column(file: Path) -> bool:
    """Other tables beside class folders are the user's own business, as are our predictions."""
    with suppress(UserError):
        return file.stem != "predictions" and any(map(is_label_heading, read_table(file)[0].cells))
    return False


def _named_table(root: Path, name: str) -> Path:
    if not str(name).lower().endswith(TABLE_SUFFIXES):
        raise UserError(f"layout is folders, table or the name of a CSV or TSV file, not {name!r}.")
    return root / Path(name).expanduser()


def _table_files(root: Path) -> list[Path]:
    files = (p for p in sorted(root.iterdir()) if p.suffix.lower() in TABLE_SUFFIXES)
    files = (p for p in files if p.is_file() and not is_stray(p.name))
    return [file for file in files if not _SUBMISSION_WORDS & set(words_of(file.stem))]


def _training_tables(root: Path) -> list[Path]:
    return [file for file in _table_files(root) if split_within(file.stem) in ("train", None)]


def _open(
    root: Path, candidates: list[Path], columns: Sequence[str] | None, image_folder: str | None
) -> Tables:
    """With the one candidate that is a table of these images. Usual names come first."""
    usual = [file for file in candidates if is_generic(file.stem)]
    candidates = sorted(usual or candidates, key=lambda file: not split_within(file.stem))
    if len(candidates) > 1:
        fitting = []
        for file in candidates:
            with suppress(UserError):  # it may list the classes, or anything else
                Tables(root, {"train": file}, columns, image_folder)
                fitting.append(file)
        if len(fitting) > 1:
            raise UserError(
                f"{listing(fitting)} all label the images. Choose one with "
                f"{option(f'layout={fitting[0].name}')}."
            )
        candidates = fitting or candidates
    files = {"train": candidates[0]}
    if validation := _validation_table(candidates[0]):
        files["val"] = validation
    return Tables(root, files, columns, image_folder)


def _validation_table(training: Path) -> Path | None:
    """Of several, the one that is named like ``training``."""

    def other_words(file: Path) -> list[str]:
        return [word for word in re.split(r"[\W_]+", file.stem) if not split_named(word)]

    existing_folder(training.parent)
    found = [file for file in _table_files(training.parent) if split_within(file.stem) == "val"]
    found = [file for file in found if other_words(file) == other_words(training)] or found
    if len(found) > 1:
        raise UserError(f"{listing(found)} could each be for validation. Move all but one away.")
    return found[0] if found else None
