"""What a task reports and draws for one image."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from PIL import Image

from mmfractal.data.image_range import image_range_of
from mmfractal.errors import UserError, build_errors, flags
from mmfractal.io.folders import find_images
from mmfractal.io.images import image_size, load_image
from mmfractal.io.pixels import Pixels, checked_size, to_bgr
from mmfractal.utils.limits import MAX_DENSE_PIXELS

from .outputs import Outputs, Writer
from .ranks import outputs_in

PICTURES = "pictures"
_LABEL_STEPS = ("LoadAnnotations", "LoadPanopticAnnotations", "LoadClassMap", "LoadSaliencyMask")


class Predictor(ABC):
    """Called with an image and the name for its outputs; returns its record.

    Without a folder ``out`` nothing is drawn or written, and a record holds its maps as arrays.
    """

    max_pixels: int | None = MAX_DENSE_PIXELS

    def __init__(
        self, model: Any, out: Path | None, score_threshold: float, pictures: bool
    ) -> None:
        self.model, self.out = model, out
        self.score_threshold, self.pictures = score_threshold, pictures and out is not None
        self.classes = model.dataset_meta.get("classes")
        self.pipeline = unlabelled_pipeline(model.cfg)
        self.image_range = image_range_of(model.cfg)

    @cached_property
    def outputs(self) -> Outputs | None:
        return None if self.out is None else outputs_in(self.out)

    def configure(self, options: Mapping[str, Any]) -> None:
        """Take those of ``predict``'s options that were given."""
        if "format" in options:
            raise UserError(f"A {type(self.model).__name__} takes no --format: for detectors only.")
        if options:
            raise UserError(
                f"A {type(self.model).__name__} takes no {flags(options)}: for change detection "
                f"and segmentation only."
            )

    def images_in(self, folder: Path) -> list[Path]:
        return find_images(folder)

    def __call__(self, path: Path | Pixels, name: str) -> dict[str, Any]:
        """``path`` is the image's file, or the image itself."""
        if isinstance(path, Pixels):
            self._check_size(checked_size(path, name), name)
            image = to_bgr(path, name)
            result = self.run_on(image)
        else:
            if self.max_pixels:
                self._check_size(image_size(path), path)
            batch = pseudo_collate([self.pipeline({"img_path": str(path), "img_id": 0})])
            with torch.inference_mode():
                result = self.run(batch)
        record = self.describe(result, name)
        if self.pictures:
            image = image if isinstance(path, Pixels) else load_image(path, self.image_range)
            picture = self.draw(mmcv.bgr2rgb(image), result)
            record["picture"] = self.save(Image.fromarray(picture), f"{PICTURES}/{name}.jpg")
        return record

    def _check_size(self, size: tuple[int, int], source: object) -> None:
        if self.max_pixels and np.prod(size) > self.max_pixels:
            raise UserError(
                f"{source} is {size[1]}x{size[0]} pixels, above the limit of {self.max_pixels:,}. "
                f"Shrink it, or cut it into tiles."
            )

    def check_pixels(self, image: Pixels, name: str) -> None:
        """Raise ``UserError`` unless ``image`` can stand in for a file."""
        checked_size(image, name)
        if getattr(self.pipeline.transforms[0], "color_type", "unchanged") == "unchanged":
            raise UserError(f"This model's pipeline reads files its own way. Save {name} as one.")

    def run_on(self, image: np.ndarray) -> Any:
        """The result for uint8 BGR (H, W, 3) pixels, in place of a file."""
        with torch.inference_mode():
            return self.run(self.batch_of(image))

    def batch_of(self, image: np.ndarray) -> dict[str, Any]:
        """What the pipeline makes of pixels that stand in for its loading step's."""
        loader = self.pipeline.transforms[0]
        if getattr(loader, "color_type", "").startswith("grayscale"):
            image = mmcv.bgr2gray(image)
        if getattr(loader, "to_float32", False):
            image = image.astype(np.float32)
        shapes = dict.fromkeys(("img_shape", "ori_shape"), image.shape[:2])
        sample = {"img": image, "img_path": None, "img_id": 0, **shapes}
        for step in self.pipeline.transforms[1:]:
            sample = step(sample)
        return pseudo_collate([sample])

    def run(self, batch: dict[str, Any]) -> Any:
        return self.model.test_step(batch)[0].cpu()

    @abstractmethod
    def describe(self, result: Any, name: str) -> dict[str, Any]: ...

    @abstractmethod
    def draw(self, image: np.ndarray, result: Any) -> np.ndarray:
        """uint8 RGB (H, W, 3) in, and out."""

    def collect(self, path: Path | Pixels, name: str, record: dict[str, Any]) -> None:
        """Takes each record in turn, also those that other ranks made."""
        return

    def writers(self) -> dict[str, Writer]:
        """By file name, what writes all records in another format, beside the JSON."""
        return {}

    def labelled(self, label: int) -> dict[str, Any]:
        return {"label": label, "class": self.classes[label] if self.classes else str(label)}

    def palette(self, count: int) -> np.ndarray:
        """uint8 (count, 3): the data set's colours, or else fixed random ones."""
        own = self.model.dataset_meta.get("palette")
        if isinstance(own, list | tuple) and len(own) >= count:
            return np.array(own[:count], np.uint8)
        return np.random.default_rng(0).integers(0, 256, (count, 3)).astype(np.uint8)

    def save(self, image: Image.Image, relative: str) -> str | np.ndarray:
        """Returns the record's entry: the file's name, or without a folder, the values."""
        if self.outputs is None:
            return np.array(image)
        with self.outputs.writing(relative := self.outputs.claim(relative)) as scratch:
            image.save(scratch, "PNG" if relative.endswith(".png") else "JPEG", quality=92)
        return relative


def unlabelled_pipeline(config: Any) -> Compose:
    """The config's test pipeline, for images that have no annotations."""
    if not config.get("test_pipeline"):
        raise UserError("The model's config has no test pipeline to prepare images with.")
    steps = []
    for step in config.test_pipeline:
        name = str(step["type"]).rpartition(".")[2]
        if name == "LoadImageFromFile":
            steps.append({**step, "type": "mmfractal.LoadImageFromFile"})
        elif name not in _LABEL_STEPS:
            steps.append(step)
    with build_errors("test pipeline"), DefaultScope.overwrite_default_scope(config.default_scope):
        return Compose(steps)
