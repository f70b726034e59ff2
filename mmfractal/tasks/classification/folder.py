"""Images for classification, in a folder per class or listed with their labels."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmpretrain.datasets import BaseDataset
from mmpretrain.datasets.categories import IMAGENET_CATEGORIES

from mmfractal.data.class_table import ClassTable, distinct
from mmfractal.data.sample_list import SampleList
from mmfractal.data.splits import HoldOut
from mmfractal.errors import UserError, listing, refuse_samples
from mmfractal.io.folders import existing_folder, split_named, subfolders
from mmfractal.io.samples import is_list, read_samples
from mmfractal.io.tree import Tree
from mmfractal.registry import DATASETS
from mmfractal.utils.config_tree import SPLITS
from mmfractal.utils.imagenet import CLASS_COUNT, wordnet_ids

from .layouts import Tables, by_class, find_samples
from .numbered_list import NumberedList, is_table


@DATASETS.register_module()
class ImageFolder(BaseDataset):
    """One split of a folder in any layout of docs/data.md, or of a samples.csv.

    Its ``metainfo`` has ``classes``, the names to show, and ``folders``, the folder name of each
    class where that is known. Given ``folders``, a split may lack some classes and still gets
    the right labels.

    Args:
        split: train, val or test, or else a subfolder to read whole.
        ann_file: a list of ``<path under the split> <label>`` lines, relative to ``data_root``.
            By default ``meta/<split>.txt``, if it exists. Or a table of this split alone.
        classes: the class names in label order. By default they come from the data.
        layout: ``folders``, ``table``, or the name of the training table. By default, what fits.
        columns: a table's two headings, of the file and of the label.
        image_folder: where a table's images are, relative to ``data_root``.
        splits_train: without a ``val`` folder, hold a fifth of ``train`` out.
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
        metainfo = self._compat_classes(metainfo, classes)
        self.split, self._hold_out_by = split, hold_out_by
        root = Path(data_root).expanduser()
        self._found: SampleList | NumberedList
        if is_list(root):
            self._found = by_class(root, "the list", read_samples(root, labels_are_files=False))
        elif ann_file and is_table(file := root / ann_file, existing_folder(root) / split):
            tree = Tree(root if split in SPLITS else _split_folder(root, split))
            samples = Tables(tree, columns, image_folder).read(file, "train")
            self._found = self._whole(by_class(root, f"the table {file}", samples))
        elif (ann_file or layout in (None, "folders")) and (listed := self._list(root, ann_file)):
            self._found, self.source = listed, f"the list {listed.file}"
        else:
            known = metainfo.get("folders") or metainfo.get("classes") or ()
            tree = Tree(root if split in SPLITS else _split_folder(root, split))
            self._found = find_samples(
                tree, layout, columns, image_folder, known, splits_train, hold_out_by == "files"
            )
            self._found = self._found if split in SPLITS else self._whole(self._found)
        super().__init__("", metainfo={**metainfo, **self._identify_classes(metainfo)}, **options)

    def _whole(self, found: SampleList) -> SampleList:
        """All its samples as this split."""
        self.split = self.split if self.split in SPLITS else "val"
        samples = [s._replace(split=self.split) for own in found.splits for s in found.stored(own)]
        return by_class(found.root, found.title, samples, splits_train=False)

    def _list(self, root: Path, ann_file: str) -> NumberedList | None:
        file = existing_folder(root) / (ann_file or f"meta/{self.split}.txt")
        if self.split == "test" and not ann_file and not file.is_file():
            file = root / "meta/val.txt"
            is_labelled = any(len(subfolders(test)) > 1 for test in root.glob("test/"))
            self.split = "val" if file.is_file() and not is_labelled else "test"
            file = root / f"meta/{self.split}.txt"
        if not (ann_file or file.is_file()):
            return None
        return NumberedList(file, _split_folder(root, self.split), root / "meta/synsets.txt")

    def _identify_classes(self, given: dict[str, Any]) -> dict[str, Any]:
        names, found = given.get("classes"), self._found
        if given.get("folders") or (names and isinstance(found, NumberedList)):
            return {}
        folders = found.classes() if isinstance(found, NumberedList) else _classes_of(found)
        if not names:
            is_imagenet = len(folders) == CLASS_COUNT and tuple(folders) == wordnet_ids()
            names = IMAGENET_CATEGORIES if is_imagenet else folders
        elif len(names) != len(folders) or set(names) & set(folders):
            folders = list(names)
        return {"classes": tuple(names), "folders": tuple(folders)}

    def load_data_list(self) -> list[dict[str, Any]]:
        found, folders = self._found, self._metainfo.get("folders", ())
        del self._found  # which workers need no copy of
        if isinstance(found, NumberedList):
            pairs = found.samples(folders, len(self.CLASSES))
            return [{"img_path": path, "gt_label": label} for path, label in pairs]
        found.attach(self, found.serving(self.split), self._hold_out_by)
        samples, labels = found.select(self.split, self._hold_out_by), ClassTable(folders)
        if unknown := {s.label: s.images[0] for s in samples if labels[s.label] < 0}:
            names = listing(f"{name!r} (as of {image})" for name, image in unknown.items())
            fault = f"{found.root} has classes that the model does not: {names}. The model's"
            refuse_samples([f"{fault} {len(folders)} classes are {listing(folders)}."])
        infos = [
            {"img_path": s.images[0], "gt_label": labels[s.label]}
            | ({"group": s.group} if s.group else {})
            for s in samples
            if s.label not in unknown
        ]
        return sorted(infos, key=lambda info: info["gt_label"])


def _split_folder(root: Path, split: str) -> Path:
    """``root/split``, or the one folder with another name for that split, such as ``valid``."""
    names = [name for name in subfolders(existing_folder(root)) if split_named(name) == split]
    name = names[0] if len(names) == 1 else split
    return existing_folder(root / name, f"Point --data-root at the folder that holds {split}.")


def _classes_of(found: SampleList) -> list[str]:
    """Those of the training images. A table's numbers are in the order of their values."""
    samples = found.stored(found.splits[0])
    if not (labels := sorted({sample.label for sample in samples if not sample.fault})):
        raise UserError(samples[0].fault)
    if "folders" not in found.title and all(re.fullmatch(r"-?\d+(\.\d+)?", n) for n in labels):
        labels.sort(key=float)
    return distinct(labels)
