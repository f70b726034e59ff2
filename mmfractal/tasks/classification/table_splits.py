"""A folder whose images are labelled by tables, and how those images are split."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from mmengine.logging import print_log

from mmfractal.data.splits import HoldOut, share_of
from mmfractal.errors import UserError, listing, refuse_samples
from mmfractal.io.folders import existing_folder, find_images

from .image_index import ImageIndex
from .label_table import TableRow, read_entries
from .split_names import is_generic, split_within


class Tables:
    """The labelled images of ``root``, by split.

    Args:
        files: the table of each split. That of ``train`` may also hold the other splits.
        columns: the headings of the file and of the label.
        image_folder: where the images are, relative to ``root``. By default anywhere in it.
        holds_out: whether a fifth of the training images is ``val`` where no others are.
    """

    def __init__(
        self,
        root: Path,
        files: dict[str, Path],
        columns: Sequence[str] | None = None,
        image_folder: str | None = None,
        holds_out: bool = True,
    ) -> None:
        self.root, self.files = root, files
        self._folder = root
        if image_folder:
            self._folder = existing_folder(root / Path(str(image_folder)).expanduser())
        self._images = find_images(self._folder)
        self._entries: dict[str, list[TableRow]] = defaultdict(list)
        for split, file in files.items():
            entries = read_entries(file, ImageIndex(root, self._images_for(file, split)), columns)
            for entry, own in zip(entries, self._splits_of(entries, split), strict=True):
                self._entries[own].append(entry)
        self.holds_out = holds_out and "val" not in self._entries

    def _images_for(self, file: Path, split: str) -> list[Path]:
        """Test images often have the same names as the others, so each split has its own."""
        by_split = defaultdict(list)
        for image in self._images:
            by_split[self._folder_split(image)].append(image)
        rest = [image for key in (None, "train", "val") for image in by_split[key]]
        if named := split_within(file.stem):
            return by_split[named] or rest or self._images
        share_names = {image.stem for image in rest} & {image.stem for image in by_split["test"]}
        return rest if share_names and split == "train" else self._images

    def _folder_split(self, image: Path) -> str | None:
        """By names such as ``images/train``. A class may be called test_tube."""
        folders = image.parts[len(self._folder.parts) : -1]
        if image.parts[: len(self._folder.parts)] != self._folder.parts:
            return None
        return next(filter(None, map(split_within, takewhile(is_generic, folders))), None)

    def _splits_of(self, entries: list[TableRow], split: str) -> list[str]:
        """By the table's own column, or else by the images' folders if those are of several."""
        folders = [(e.image and self._folder_split(e.image)) or split for e in entries]
        sound = {folder for folder, entry in zip(folders, entries, strict=True) if entry.image}
        if list(self.files) != ["train"] or "train" not in sound:
            folders = [split] * len(entries)
        return [entry.split or folder for entry, folder in zip(entries, folders, strict=True)]

    def __str__(self) -> str:
        names = " and ".join(map(str, self.files.values()))
        unused = len(self._entries.get("test", ()))
        rows = f", of which {unused:,} rows are for the split test" if unused else ""
        return f"the table{'s' * (len(self.files) > 1)} {names}{rows}"

    def has_labels(self, split: str) -> bool:
        return any(not entry.fault for entry in self._entries.get(split, ()))

    def classes(self) -> list[str]:
        """Those of the training images. Numbers are in the order of their values."""
        entries = self._entries.get("train") or next(iter(self._entries.values()))
        labels = {entry.label for entry in entries if not entry.fault}
        if not labels:
            raise UserError(f"In {entries[0].place}, {entries[0].fault}")
        are_numbers = all(re.fullmatch(r"-?\d+(\.\d+)?", label) for label in labels)
        return sorted(labels, key=lambda label: (float(label) if are_numbers else 0, label))

    def samples(self, split: str, classes: Sequence[str], rule: HoldOut) -> list[tuple[str, int]]:
        """Each image and its place in ``classes``, in an order that the rows' does not change."""
        is_share = self.holds_out and split in ("train", "val")
        if not (entries := self._entries.get("train" if is_share else split)):
            raise UserError(f"{listing(self.files.values())} has no labelled images for {split}.")
        labels, faults = {name: label for label, name in enumerate(classes)}, []
        images = defaultdict(list)
        for entry in entries:
            fault = entry.fault
            if not fault and entry.label not in labels:
                fault = f"{entry.label!r} is none of the model's classes: {listing(classes)}."
            if fault:
                faults.append(f"In {entry.place}, {fault}")
            else:
                images[labels[entry.label]].append(str(entry.image))
        more = f" More rows with faults: {len(faults) - 1:,}. check-data lists them."
        refuse_samples(faults, faults[0] + more if len(faults) > 1 else None)
        return [
            (path, label)
            for label, paths in sorted(images.items())
            for path in share_of(
                sorted(paths), split, rule if is_share else "nothing", lambda p: (p,)
            )
        ]

    def warn_of_lookalikes(self) -> None:
        """Such as cat and Cat. Single letters may well differ only in their case."""
        spellings: dict[str, dict[str, TableRow]] = defaultdict(dict)
        for entry in self._entries.get("train", ()):
            plain = unicodedata.normalize("NFKC", entry.label).casefold().rstrip(".")
            if len(plain) > 1 and not entry.fault:
                spellings[plain].setdefault(entry.label, entry)
        for entries in (some.values() for some in spellings.values() if len(some) > 1):
            places = " and ".join(f"{entry.label!r} ({entry.place})" for entry in entries)
            message = f"{places} are different classes. If they are one, spell them alike."
            print_log(message, logger="current", level=logging.WARNING)

    def follows_folders(self, classes: Sequence[str]) -> bool:
        """Whether it only repeats what the folders called ``classes`` say, in any words."""
        entries = [entry for some in self._entries.values() for entry in some if entry.image]
        names = set(classes)
        pairs = {(entry.label, _class_folder(entry, self.root, names)) for entry in entries}
        labels, folders = ({pair[side] for pair in pairs} for side in (0, 1))
        is_renamed = all(label == folder or label not in names for label, folder in pairs)
        return len(pairs) == len(labels) == len(folders) and is_renamed and None not in folders


def _class_folder(entry: TableRow, root: Path, classes: set[str]) -> str | None:
    assert entry.image is not None
    return next(
        (n for n in entry.image.parts[len(root.parts) : -1][:2][::-1] if n in classes), None
    )
