"""Boxes and masks, put in order as they are read and matched to the config's classes by name."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from mmdet import datasets
from mmengine.fileio import get_local_path
from mmengine.logging import print_log

from mmfractal.compat.coco_files import indexed
from mmfractal.data.annotated import AnnotatedSamples
from mmfractal.data.checks import check_sample
from mmfractal.data.class_table import ClassTable, distinct
from mmfractal.data.sample_list import forget_found, found_once, refuse_faults
from mmfractal.data.splits import HoldOut
from mmfractal.errors import FAULTS_SHOWN, UserError, listing, refuse_samples
from mmfractal.io.annotations import Annotations, LabelledImage, coco, find_layout, listed_layout
from mmfractal.io.annotations.objects import class_name
from mmfractal.io.failures import read_errors
from mmfractal.io.folders import existing_folder
from mmfractal.io.images import is_turned
from mmfractal.io.samples import is_list, read_samples
from mmfractal.io.tree import Tree
from mmfractal.registry import DATASETS

_TURNED = -1  # among a split's labels, which reach check_split from every process


@DATASETS.register_module()
class CocoDataset(datasets.CocoDataset):
    """MMDetection's, which silently drops or renumbers the categories that it does not expect."""

    def read(self) -> Annotations:
        """As the files have them."""
        if self.data_root:
            existing_folder(self.data_root)
        with (
            read_errors(self.ann_file, "COCO annotation file"),
            get_local_path(self.ann_file, backend_args=self.backend_args) as file,
        ):
            return coco.read(file, [self.data_prefix.get("img", "")])

    def image_paths(self) -> list[str]:
        return [image.path for image in self.read().images]

    def annotations(self) -> Annotations:
        """What training and scoring see: the config's classes, and a number for each id."""
        found = self.read()
        classes = list(map(class_name, self._metainfo["classes"]))
        self._check_classes(found := _spelt_as(found, classes), classes)
        wanted = set(classes)
        has_ids = len({image.id for image in found.images} - {None}) == len(found.images)
        images = [
            replace(
                image,
                objects=[each for each in image.objects if each.name in wanted],
                id=image.id if has_ids else number,
            )
            for number, image in enumerate(found.images, 1)
        ]
        spare = count(max(found.class_ids.values(), default=0) + 1)
        ids = {name: next(spare) for name in classes if name not in found.class_ids}
        return replace(found, classes=classes, images=images, class_ids=found.class_ids | ids)

    def checked_annotations(self) -> Annotations:
        """Refuses their faults, and logs what was left out."""
        found = self.annotations()
        refuse_faults(found.faults)
        for message in found.warnings():
            print_log(message, logger="current", level=logging.WARNING)
        return found

    def COCOAPI(self, path: str) -> Any:
        """pycocotools' index of a file, once that is put in order."""
        return indexed(coco.content_of(coco.read(path, [""])))

    def _check_classes(self, found: Annotations, classes: list[str]) -> None:
        absent = [name for name in classes if name not in {*found.classes, *found.class_ids}]
        if absent == classes or (absent and not self.test_mode):
            raise UserError(
                f"The config names {len(classes)} classes, and {self.ann_file} has "
                f"{len(found.classes)} categories. It lacks {listing(absent)}. Give each data set "
                f"metainfo=dict(classes={found.classes}), and each head that num_classes."
            )
        if left_out := [name for name in found.classes if name not in classes]:
            found.notes[f"The config leaves out categories of {self.ann_file}"] = left_out

    def load_data_list(self) -> list[dict[str, Any]]:
        found = self.checked_annotations()
        needs_masks = any(getattr(step, "with_mask", False) for step in self.pipeline.transforms)
        if needs_masks:
            self._check_masks(found)
        self.cat_ids = [found.class_ids[name] for name in found.classes]
        self.cat2label = {number: label for label, number in enumerate(self.cat_ids)}
        self.cat_img_map = defaultdict(list)  # which filter_data reads
        for image in found.images:
            for name in {each.name for each in image.objects}:
                self.cat_img_map[found.class_ids[name]].append(image.id)
        labels = {name: label for label, name in enumerate(found.classes)}
        return [self._info(image, labels, needs_masks) for image in found.images]

    def _check_masks(self, found: Annotations) -> None:
        bare = [image.path for image in found.images for each in image.objects if not each.mask]
        if not bare or self.test_mode:
            return
        if any(each.mask for each in found.objects()):
            message = f"Objects without a mask take their box as one: {len(bare):,}. The first"
            print_log(f"{message} is in {bare[0]}.", logger="current", level=logging.WARNING)
        else:
            fault = (
                f"No object of {self.ann_file or self.data_root} has a segmentation, which this "
                f"model needs. `mmfractal train detect` trains on boxes alone."
            )
            refuse_samples([fault])

    def _info(self, image: LabelledImage, labels: dict[str, int], with_masks: bool) -> Any:
        name = image.path.removeprefix(self.data_prefix.get("img", "")).lstrip("/")
        entry = {"file_name": name, "img_id": image.id, "height": image.height}
        raw = {"raw_img_info": entry | {"width": image.width}, "raw_ann_info": ()}
        instances = [
            {
                "ignore_flag": int(each.is_crowd),
                "bbox": list(each.box),
                "bbox_label": labels[each.name],
                **({"mask": each.outline} if each.mask or with_masks else {}),
            }
            for each in image.objects
        ]
        own = {"img_path": image.path, "label_file": image.source, "group": image.group}
        return self.parse_data_info(raw) | own | {"instances": instances}

    def check_sample(self, sample: Mapping[str, Any]) -> set[int]:
        check_sample(sample, len(self.cat_ids))
        return {_TURNED} if _is_turned(sample) else set()

    def check_split(self, role: str, labels: set[int], model: Any) -> None:
        forget_found()
        if _TURNED in labels:
            infos = map(self.get_data_info, range(len(self)))
            turned = [info["img_path"] for info in infos if _is_turned(info)]
            print_log(
                f"Annotated {role} photos that are turned by their EXIF tag: {len(turned):,}, such "
                f"as {listing(turned, 2)}. Their boxes are taken to be those of the upright photo, "
                f"but some labelling tools ignore the tag. Look at check-data's samples.png, and "
                f"if the boxes are off their objects, remove the tags.",
                logger="current",
                level=logging.WARNING,
            )


def _is_turned(sample: Mapping[str, Any]) -> bool:
    return bool(sample["instances"]) and is_turned(sample["img_path"])


@DATASETS.register_module()
class ObjectDataset(CocoDataset):
    """One split of an export in any format of docs/boxes_and_masks.md.

    Args:
        data_root: the export's folder.
        split: train, val or test. A fifth of train stands in for a missing val, and val for test.
        layout: the name of a format, where more than one fits.
        ann_file: a COCO file to read instead, with its images in ``data_prefix``.
        metainfo: its ``classes`` are by default those of the training split.
    """

    METAINFO: Mapping[str, Any] = {}

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        layout: str | None = None,
        *,
        hold_out_by: HoldOut = "groups",
        **options: Any,
    ) -> None:
        self.split, self.layout, self._hold_out_by = split, layout, hold_out_by
        options.setdefault("data_prefix", {"img": ""})
        super().__init__(data_root=data_root, **options)

    def read(self) -> Annotations:
        if self.ann_file:
            found = super().read()
            self._metainfo["classes"] = self._metainfo.get("classes") or found.classes
            return found
        splits = find_objects(self.data_root, self.layout, self._hold_out_by == "files")
        splits.attach(self, splits.serving(self.split), self._hold_out_by)
        found = splits.read(self.split, self._hold_out_by)
        classes = self._metainfo.get("classes")
        classes = classes or distinct(splits.annotations("train").classes or found.classes)
        self._metainfo["classes"] = classes
        if not classes or not found.images:
            raise UserError("\n".join(found.faults[:FAULTS_SHOWN]) or self._emptiness(found))
        refuse = _refuse_renamed_classes if self.split == "train" else _refuse_unknown_classes
        found = _spelt_as(found, classes := list(map(class_name, classes)))
        refuse(found, classes, splits)
        return found

    def _emptiness(self, found: Annotations) -> str:
        lacking = "objects" if found.images else "images"
        return " ".join([f"The {self.source} give {self.split} no {lacking}.", *found.warnings()])

    def _check_classes(self, found: Annotations, classes: list[str]) -> None:
        if self.ann_file:
            return super()._check_classes(found, classes)
        if found.classes and not set(classes) & set(found.classes):
            found.faults.append(
                f"The {self.split} split of {self.data_root} has none of the classes "
                f"{listing(classes)}. It has {listing(found.classes)}."
            )
        elif left_out := sorted({each.name for each in found.objects()} - set(classes)):
            found.notes[f"Classes of the {self.split} split that are left out"] = left_out


def find_objects(
    data_root: str, layout: str | None = None, is_old: bool = False
) -> AnnotatedSamples:
    if is_list(data_root):
        return AnnotatedSamples(listed_layout(Path(data_root), read_samples(data_root)))
    tree = Tree(data_root)
    if is_old:
        tree.keep_plain_splits()
    return found_once(
        tree, ("objects", layout, is_old), lambda: AnnotatedSamples(find_layout(tree, layout))
    )


def _spelt_as(found: Annotations, classes: Sequence[str]) -> Annotations:
    """With each class as ``classes`` spell it. The objects are shared with other readers."""
    labels = ClassTable(classes)
    names = {name: classes[labels[name]] if labels[name] >= 0 else name for name in found.classes}
    if all(old == new for old, new in names.items()):
        return found
    images = [
        replace(image, objects=[replace(each, name=names[each.name]) for each in image.objects])
        for image in found.images
    ]
    ids = {names.get(name, name): number for name, number in found.class_ids.items()}
    return replace(found, classes=[*dict.fromkeys(names.values())], images=images, class_ids=ids)


def _refuse_renamed_classes(
    found: Annotations, classes: list[str], splits: AnnotatedSamples
) -> None:
    """The objects of a class that is renamed before ``--resume`` would be learnt as background."""
    left_out = [name for name in found.classes if name not in classes]
    if left_out and (absent := set(classes) - set(found.classes)) and absent != set(classes):
        absent -= {name for split in splits.splits for name in splits.annotations(split).classes}
        if absent:
            found.faults.append(
                f"{splits.root} has no class {listing(sorted(absent))}, but has "
                f"{listing(left_out)}, which the model lacks. If a class was renamed, restore its "
                f"name, or start a new run. Otherwise correct recipe.classes."
            )


def _refuse_unknown_classes(
    found: Annotations, classes: list[str], splits: AnnotatedSamples
) -> None:
    """A class that the training data has too was left out on purpose."""
    places = {each.name: image.path for image in found.images for each in image.objects}
    if unknown := places.keys() - set(classes):
        found.faults += [
            f"{places[name]} has an object of the unknown class {name!r}. The model's are "
            f"{listing(classes)}. Correct the name, or train with the class in recipe.classes."
            for name in sorted(unknown - set(splits.annotations("train").classes))
        ]
