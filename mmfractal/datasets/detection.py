"""COCO-format annotations, checked against the config as they are read."""

import logging
from typing import Any

from mmdet import datasets
from mmengine.logging import print_log

from mmfractal.compat import coco_files  # noqa: F401
from mmfractal.errors import UserError, listing, refuse_samples
from mmfractal.io.failures import naming
from mmfractal.io.folders import existing_folder
from mmfractal.registry import DATASETS


@DATASETS.register_module()
class CocoDataset(datasets.CocoDataset):
    """MMDetection's, which silently drops or renumbers the categories that it does not expect."""

    def COCOAPI(self, path: str) -> Any:  # the base class opens its file through this name
        if self.data_root:
            existing_folder(self.data_root)
        with naming(self.ann_file, "COCO annotation file"):
            coco = datasets.CocoDataset.COCOAPI(path)
        self._check_categories([category["name"] for category in coco.cats.values()])
        self._check_annotations(coco)
        return coco

    def _check_categories(self, annotated: list[str]) -> None:
        classes = list(self.metainfo["classes"])
        if [name for name in annotated if name in classes] != classes:
            absent = [name for name in classes if name not in annotated]
            cause = f"It lacks {listing(absent)}" if absent else "It lists them in another order"
            raise UserError(
                f"The config names {len(classes)} classes, and {self.ann_file} has "
                f"{len(annotated)} categories. {cause}. Give each data set metainfo=dict(classes="
                f"{annotated}), and each head that num_classes."
            )
        if left_out := [name for name in annotated if name not in classes]:
            message = f"The config leaves out categories of {self.ann_file}: {listing(left_out)}."
            print_log(message, logger="current", level=logging.WARNING)

    def _check_annotations(self, coco: Any) -> None:
        needs_masks = any(getattr(step, "with_mask", False) for step in self.pipeline.transforms)
        for annotation in list(coco.anns.values()):
            image = coco.imgs.get(annotation["image_id"])
            if image and (fault := _fault(annotation, image, coco.cats, needs_masks)):
                place = f"In {self.ann_file}, annotation {annotation['id']} of {image['file_name']}"
                refuse_samples([f"{place} {fault}."])
                coco.imgToAnns[image["id"]].remove(annotation)


def _fault(annotation: dict, image: dict, categories: dict, needs_masks: bool) -> str | None:
    if missing := {"category_id", "bbox", "area"} - annotation.keys():
        return f"has no {listing(sorted(missing))}"
    if annotation["category_id"] not in categories:
        return f"has category_id {annotation['category_id']}, which is not among the categories"
    mask, size = annotation.get("segmentation"), [image["height"], image["width"]]
    if needs_masks and not mask:
        return "has no segmentation, which this model needs"
    if isinstance(mask, dict) and mask.get("size") != size:
        return f"has a mask of size {mask.get('size')}, but the image's is {size}"
    return None
