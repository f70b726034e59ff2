"""pycocotools refuses a file with a BOM, and crashes when it scores one without ``iscrowd``."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from mmdet.datasets.api_wrappers import COCO

_original = COCO.__init__


def _open(self: Any, annotation_file: str | None = None) -> None:
    _original(self)
    if annotation_file is not None:
        _index(self, json.loads(Path(annotation_file).read_bytes()))


def indexed(content: dict[str, Any]) -> Any:
    """A ``COCO`` of what a file would hold."""
    with contextlib.redirect_stdout(io.StringIO()):
        _index(coco := COCO(), content)
    return coco


def _index(self: Any, content: dict[str, Any]) -> None:
    self.dataset = content
    self.dataset.setdefault("info", {})  # loadRes copies it
    for annotation in self.dataset.get("annotations", ()):
        annotation.setdefault("iscrowd", 0)
    self.createIndex()
    self.img_ann_map, self.cat_img_map = self.imgToAnns, self.catToImgs


COCO.__init__ = _open
