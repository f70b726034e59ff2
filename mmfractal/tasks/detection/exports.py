"""Predictions as annotation files, for a labelling tool to correct or a model to train on."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmfractal.io.annotations import Annotations, LabelledImage, coco, yolo
from mmfractal.tasks.outputs import Outputs, Record


class Export(ABC):
    """Its files expect the images in the folder ``images``, as they lay under the input."""

    #: The file for the whole data set.
    index: str

    def __init__(self, outputs: Outputs, classes: Sequence[str]) -> None:
        self.outputs, self.found = outputs, Annotations(list(classes))

    def add(self, name: str, file: str, size: tuple[int, int], objects: list[Any]) -> str:
        """``objects`` are those of a record. Returns the file that gets them."""
        image = LabelledImage(file, *size, id=len(self.found.images) + 1)
        for entry in objects:
            count = len(image.objects)
            self.found.add_object(image, name, entry["class"], entry["box"], entry.get("mask"))
            for kept in image.objects[count:]:
                kept.score = entry["score"]
                if "mask" in entry:  # a file of masks must have one for each object
                    kept.mask = kept.outline
        return self.keep(image, name)

    @abstractmethod
    def keep(self, image: LabelledImage, name: str) -> str: ...

    @abstractmethod
    def index_text(self) -> str: ...

    def write_index(self, records: list[Record], path: Path) -> None:
        path.write_text(self.index_text(), encoding="utf-8")


class CocoExport(Export):
    index = "annotations/instances_default.json"

    def keep(self, image: LabelledImage, name: str) -> str:
        self.found.images.append(image)
        return self.index

    def index_text(self) -> str:
        return json.dumps(coco.content_of(self.found))


class YoloExport(Export):
    index = "data.yaml"

    def keep(self, image: LabelledImage, name: str) -> str:
        with self.outputs.writing(file := self.outputs.claim(f"labels/{name}.txt")) as scratch:
            scratch.write_text(yolo.label_text(image, self.found.classes), encoding="utf-8")
        return file

    def index_text(self) -> str:
        return yolo.description_text(self.found.classes)


EXPORTS: dict[str, type[Export]] = {"coco": CocoExport, "yolo": YoloExport}
