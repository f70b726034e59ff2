"""Images for classification, in a folder per class or listed with their labels."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmpretrain.datasets import BaseDataset
from mmpretrain.datasets.categories import IMAGENET_CATEGORIES

from mmfractal.data.splits import HoldOut, share_of
from mmfractal.errors import UserError, listing
from mmfractal.io.folders import existing_folder, images_by_class, subfolders
from mmfractal.io.lists import read_lines
from mmfractal.io.tables import TABLE_SUFFIXES
from mmfractal.registry import DATASETS
from mmfractal.utils.imagenet import CLASS_COUNT, wordnet_ids
from mmfractal.utils.once import warn_once

from .layouts import (
    class_folders_in,
    find_tables,
    has_labelled_test,
    is_for_scoring,
    is_unsplit,
    lone_training_folder,
    split_folder,
)
from .table_splits import Tables


def _named_folder(path: str) -> str:
    """A number may name a shard as well as a class."""
    folder = path.rpartition("/")[0]
    return "" if folder.isdecimal() else folder


def is_table(listed: Path, folder: Path) -> bool:
    """A list of ``<path under the folder> <label>`` lines may be called .tsv too."""
    if listed.suffix.lower() not in TABLE_SUFFIXES:
        return False
    lines = (re.fullmatch(r"(.+?)\s+\d+", line) for line in read_lines(listed))
    return not all(line and (folder / line[1].replace("\\", "/")).is_file() for line in lines)


@DATASETS.register_module()
class ImageFolder(BaseDataset):
    """The images of ``data_root/split/<class>/``, or those that ``meta/<split>.txt`` lists.

    If ``data_root`` itself holds the class folders, every fifth image of each class is ``val``.
    A CSV or TSV of files and labels in ``data_root`` serves too: see docs/classification_data.md.

    Its ``metainfo`` has ``classes``, the names to show, and ``folders``, the folder name of each
    class where that is known. Given ``folders``, a split may lack some classes and still gets
    the right labels.

    Args:
        data_root: the folder that holds the splits.
        split: the subfolder to read. ``val`` stands in for a ``test`` without labels.
        ann_file: a list of ``<path under the split> <label>`` lines, relative to ``data_root``.
            By default ``meta/<split>.txt``, if it exists. Or a table of this split alone.
        classes: the class names in label order. By default they come from the data.
        layout: ``folders``, ``table``, or the name of the training table. By default, what fits.
        columns: a table's two headings, of the file and of the label.
        image_folder: where a table's images are, relative to ``data_root``.
        splits_train: without a ``val`` folder, hold every fifth image of ``train`` out.
    """

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        ann_file: str = "",
        classes: Sequence[str] | None = None,
        metainfo: dict[str, Any] | None = None,
        *,
        layout: str | None = None,
        columns: Sequence[str] | None = None,
        image_folder: str | None = None,
        splits_train: bool = False,
        hold_out_by: HoldOut = "groups",
        **options: Any,
    ) -> None:
        root = existing_folder(data_root)
        metainfo = self._compat_classes(metainfo, classes)
        self._synsets, self._hold_out_by = root / "meta/synsets.txt", hold_out_by
        listed = root / (ann_file or f"meta/{split}.txt")
        self._list = listed if ann_file or listed.is_file() else None
        self._tables = None
        if ann_file and is_table(listed, root / split):
            self._tables = Tables(root, {split: listed}, columns, image_folder, holds_out=False)
        elif split in ("train", "val", "test") and not ann_file and (layout or not self._list):
            has_lists = split == "test" and not layout and (root / "meta/val.txt").is_file()
            self._tables = None if has_lists else find_tables(root, layout, columns, image_folder)
        if split == "test" and not self._list and not has_labelled_test(root, self._tables):
            split, listed = "val", root / "meta/val.txt"
            self._list = listed if listed.is_file() else None
        self.split = split
        self._list = None if self._tables else self._list
        if splits_train and not (self._tables or self._list):
            root = lone_training_folder(root) or root
        holds_out = split in ("train", "val") and not ann_file and is_unsplit(root)
        # A folder of class folders may have any neighbours.
        holds_out = holds_out and not class_folders_in(split_folder(root, split))
        self._held_split = split if holds_out else None
        is_in_root = self._tables or self._held_split
        fix = f"Point --data-root at the folder that holds {split}."
        fix += " To train without validation, add --no-validate." if split == "val" else ""
        self._folder = root if is_in_root else existing_folder(split_folder(root, split), fix)
        self._known = metainfo.get("folders") or metainfo.get("classes") or ()
        metainfo = {**metainfo, **self._identify_classes(metainfo)}
        super().__init__(ann_file="", data_prefix=str(self._folder), metainfo=metainfo, **options)

    @property
    def source(self) -> str:
        """What was found, for the log and for ``check-data``."""
        if self._list:
            return f"the list {self._list}"
        holds_out = self._tables.holds_out if self._tables else self._held_split
        holds_out = holds_out and self._hold_out_by != "nothing"
        share = ", with every fifth image of each class held out" if holds_out else ""
        return f"{self._tables or f'the class folders of {self._folder}'}{share}"

    def check_split(self, role: str, labels: set[int], model: Any) -> None:
        """For the runner's preflight."""
        if self._tables and role == "train":
            self._tables.warn_of_lookalikes()

    def _identify_classes(self, given: dict[str, Any]) -> dict[str, Any]:
        names = given.get("classes")
        if given.get("folders") or (names and self._list):
            return {}
        if self._tables:
            folders = self._tables.classes()
        elif not self._list:
            folders = self._class_folders()
        elif not (folders := self._listed_classes()):
            folders = [str(n) for n in range(max(label for _, label in self._read_list()) + 1)]
        if not names:
            is_imagenet = len(folders) == CLASS_COUNT and tuple(folders) == wordnet_ids()
            names = IMAGENET_CATEGORIES if is_imagenet else folders
        elif len(names) != len(folders) or set(names) & set(folders):
            folders = list(names)
        return {"classes": tuple(names), "folders": tuple(folders)}

    def _class_folders(self) -> list[str]:
        folders = subfolders(self._folder)
        for name in [n for n in folders if is_for_scoring(n) and n not in self._known]:
            folders.remove(name)
            warn_once(
                "split among classes",
                f"{self._folder / name} is named after a split, so it is no class, and its images "
                f"are left out. If it is a class, give it another name.",
            )
        if not folders:
            raise UserError(
                f"{self._folder} has no class folders. Put the images of each class in a folder "
                f"of their own, such as {self._folder / 'cat'}, or label them in a train.csv."
            )
        return folders

    def _listed_classes(self) -> list[str]:
        """What the list's labels stand for, if the data says."""
        if self._synsets.is_file():
            # ImageNet's own file follows each WordNet ID with its English names.
            names = [re.sub(r"^(n\d{8})\s.*", r"\1", line) for line in read_lines(self._synsets)]
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise UserError(f"{self._synsets} repeats {listing(repeated)}.")
            return names
        pairs = {(label, name.rpartition("/")[0]) for name, label in self._read_list()}
        labels, folders = zip(*sorted(pairs), strict=True)
        one_each = labels == tuple(range(len(labels))) and len(set(folders)) == len(folders)
        return list(folders) if one_each and all(folders) else []

    def _read_list(self) -> list[tuple[str, int]]:
        assert self._list is not None
        samples = []
        for line in read_lines(self._list):
            if not (match := re.fullmatch(r"(.+?)\s+(\d+)", line)):
                raise UserError(f"{self._list} has the line {line!r}; expected '<path> <label>'.")
            samples.append((match[1].replace("\\", "/"), int(match[2])))
        if not samples:
            raise UserError(f"{self._list} lists no images.")
        return samples

    def load_data_list(self) -> list[dict[str, Any]]:
        if self._tables:
            samples = self._tables.samples(self.split, self._metainfo["folders"], self._hold_out_by)
        else:
            samples = self._listed_samples() if self._list else self._folder_samples()
        return [{"img_path": path, "gt_label": label} for path, label in samples]

    def _listed_samples(self) -> list[tuple[str, int]]:
        """A subset's list has numbers of its own, which become the model's by their names."""
        labels = {folder: n for n, folder in enumerate(self._metainfo.get("folders", ()))}
        samples, names = self._read_list(), self._listed_classes()
        is_named = any(name in labels for name in names)
        count = len(names if is_named else self.CLASSES)
        if outside := [f"{name} ({label})" for name, label in samples if label >= count]:
            raise UserError(
                f"{self._list} has labels outside the classes 0 to {count - 1}: {listing(outside)}."
            )
        if is_named:
            if unknown := sorted({names[label] for _, label in samples} - labels.keys()):
                raise UserError(
                    f"{self._list} has classes that the model does not: {listing(unknown)}."
                )
            samples = [(path, labels[names[label]]) for path, label in samples]
        elif wrong := [p for p, label in samples if labels.get(_named_folder(p), label) != label]:
            raise UserError(
                f"{self._list} gives {listing(wrong, 2)} another label than the model has for the "
                f"folder. Name the list's classes in {self._synsets}, or do without the list."
            )
        return [(f"{self._folder}/{name}", label) for name, label in samples]

    def _folder_samples(self) -> list[tuple[str, int]]:
        labels = {folder: label for label, folder in enumerate(self._metainfo["folders"])}
        images = images_by_class(self._folder, self._class_folders())
        if unknown := [name for name in images if images[name] and name not in labels]:
            raise UserError(
                f"{self._folder} has classes that the model does not: {listing(unknown)}. "
                f"The model's {len(labels)} classes are {listing(labels)}."
            )
        if not any(images.values()):
            raise UserError(f"The class folders of {self._folder} hold no images.")
        empty = [name for name in images if not images[name]]
        if (
            empty
            and images.keys() == labels.keys()
            and "train" in (self._folder.name, self._held_split)
        ):
            raise UserError(
                f"These class folders of {self._folder} hold no images: {listing(empty)}. "
                f"Add images, such as JPEG or PNG files, or move those folders elsewhere."
            )
        if self._held_split:
            for name, paths in images.items():
                images[name] = share_of(paths, self.split, self._hold_out_by, lambda p: (str(p),))
            if not any(images.values()):
                raise UserError(
                    f"{self._folder} has too few different images to hold any out. Add more, or "
                    f"train with --no-validate."
                )
        return [(str(path), labels[name]) for name in images for path in images[name]]
