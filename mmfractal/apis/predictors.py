"""What each task reports and draws for one image."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from mmengine.visualization import Visualizer
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from mmfractal.errors import UserError, building
from mmfractal.evaluation.saliency_metric import to_saliency_map
from mmfractal.io.images import image_size, load_image
from mmfractal.tasks import kinds_of
from mmfractal.utils.files import replacing
from mmfractal.utils.limits import MAX_DENSE_PIXELS
from mmfractal.utils.reporting import plot_text

PICTURES, CLASS_MAPS, SALIENCY_MAPS = OUTPUT_FOLDERS = "pictures", "class_maps", "saliency_maps"
_TOP_CLASSES = 5
_PICTURE_SIDE = 512


class Predictor(ABC):
    """Called with an image's path and the name for its outputs; returns its JSON record."""

    max_pixels: int | None = MAX_DENSE_PIXELS

    def __init__(self, model: Any, out: Path, score_threshold: float, pictures: bool) -> None:
        self.model, self.out = model, out
        self.score_threshold, self.pictures = score_threshold, pictures
        self.classes = model.dataset_meta.get("classes")
        self.pipeline = unlabelled_pipeline(model.cfg)

    def __call__(self, path: Path, name: str) -> dict[str, Any]:
        if self.max_pixels and np.prod(size := image_size(path)) > self.max_pixels:
            raise UserError(
                f"{path} is {size[1]}x{size[0]} pixels, above the limit of {self.max_pixels:,}. "
                f"Shrink it, or cut it into tiles."
            )
        batch = pseudo_collate([self.pipeline({"img_path": str(path), "img_id": 0})])
        with torch.inference_mode():
            result = self.run(batch)
        record = self.describe(result, name)
        if self.pictures:
            picture = self.draw(mmcv.bgr2rgb(load_image(path)), result)
            record["picture"] = self.save(Image.fromarray(picture), f"{PICTURES}/{name}.jpg")
        return record

    def run_on(self, image: np.ndarray) -> Any:
        """The result for uint8 BGR (H, W, 3) pixels, in place of a file."""
        shapes = dict.fromkeys(("img_shape", "ori_shape"), image.shape[:2])
        sample = {"img": image, "img_path": None, "img_id": 0, **shapes}
        for step in self.pipeline.transforms[1:]:
            sample = step(sample)
        with torch.inference_mode():
            return self.run(pseudo_collate([sample]))

    def run(self, batch: dict[str, Any]) -> Any:
        return self.model.test_step(batch)[0].cpu()

    @abstractmethod
    def describe(self, result: Any, name: str) -> dict[str, Any]: ...

    @abstractmethod
    def draw(self, image: np.ndarray, result: Any) -> np.ndarray:
        """uint8 RGB (H, W, 3) in, and out."""

    def labelled(self, label: int) -> dict[str, Any]:
        return {"label": label, "class": self.classes[label] if self.classes else str(label)}

    def save(self, image: Image.Image, relative: str) -> str:
        with replacing(self.out / relative) as scratch:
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
        elif name not in ("LoadAnnotations", "LoadClassMap", "LoadSaliencyMask"):
            steps.append(step)
    with building("test pipeline"), DefaultScope.overwrite_default_scope(config.default_scope):
        return Compose(steps)


class Classification(Predictor):
    max_pixels = None

    def describe(self, result: Any, name: str) -> dict[str, Any]:
        scores, labels = result.pred_score.topk(min(_TOP_CLASSES, len(result.pred_score)))
        top = [
            {**self.labelled(label), "score": score}
            for label, score in zip(labels.tolist(), scores.tolist(), strict=True)
        ]
        return {**top[0], "top": top}

    def draw(self, image: np.ndarray, result: Any) -> np.ndarray:
        best = self.describe(result, "")
        size = np.maximum(mmcv.rescale_size(image.shape[1::-1], (_PICTURE_SIDE,) * 2), 1)
        canvas = Visualizer(image=mmcv.imresize(image, tuple(size.tolist()), backend="pillow"))
        canvas.draw_texts(
            plot_text(f"{best['class']}: {best['score']:.1%}"),
            np.array([0, 0]),
            font_sizes=12,
            colors="white",
            bboxes={"facecolor": "black", "alpha": 0.6},
        )
        return canvas.get_image()


class Detection(Predictor):
    def run(self, batch: dict[str, Any]) -> Any:
        found = super().run(batch).pred_instances
        return found[found.scores >= self.score_threshold]

    def describe(self, result: Any, name: str) -> dict[str, Any]:
        from mmdet.structures.mask import encode_mask_results

        columns = (result.labels.tolist(), result.scores.tolist(), result.bboxes.tolist())
        objects = [
            {**self.labelled(label), "score": score, "box": box}
            for label, score, box in zip(*columns, strict=True)
        ]
        if "masks" in result:
            for entry, runs in zip(objects, encode_mask_results(result.masks.numpy()), strict=True):
                entry["mask"] = {"size": runs["size"], "counts": runs["counts"].decode()}
        return {"objects": objects}

    def draw(self, image: np.ndarray, result: Any) -> np.ndarray:
        from mmdet.visualization import DetLocalVisualizer

        if len(result) == 0:
            return image
        names = self.classes and [plot_text(name) for name in self.classes]
        colours = _palette(self.model, int(result.labels.max()) + 1).tolist()
        return DetLocalVisualizer()._draw_instances(image, result, names, list(map(tuple, colours)))


class Segmentation(Predictor):
    def run(self, batch: dict[str, Any]) -> np.ndarray:
        """(H, W) class numbers."""
        if self.model.out_channels == 1:
            return super().run(batch).pred_sem_seg.data[0].numpy().astype(np.uint8)
        # The toolbox resizes all logits at once: 7 GB for a phone photo and 150 classes.
        sample = batch["data_samples"][0]
        size = sample.ori_shape
        sample.set_metainfo({"ori_shape": tuple(batch["inputs"][0].shape[-2:])})
        logits = self.model.test_step(batch)[0].seg_logits.data
        return _resized_argmax(logits, size, self.model.align_corners).cpu().numpy()

    def describe(self, result: np.ndarray, name: str) -> dict[str, Any]:
        count = max(self.model.num_classes, 2)
        image = Image.fromarray(result.astype(np.uint8 if count <= 256 else np.uint16))
        colours = _palette(self.model, count)
        # A grey palette would make the file read as its grey levels, not its class numbers.
        if count <= 256 and (colours != colours[:, :1]).any():
            image.putpalette(colours.tobytes())
        pixels = np.bincount(result.ravel()).tolist()
        return {
            "class_map": self.save(image, f"{CLASS_MAPS}/{name}.png"),
            "areas": [{**self.labelled(k), "pixels": n} for k, n in enumerate(pixels) if n],
        }

    def draw(self, image: np.ndarray, result: np.ndarray) -> np.ndarray:
        return image // 2 + _palette(self.model, max(self.model.num_classes, 2))[result] // 2


class Saliency(Predictor):
    def run(self, batch: dict[str, Any]) -> np.ndarray:
        """uint8 (H, W)."""
        return to_saliency_map(super().run(batch).seg_logits.data)

    def describe(self, result: np.ndarray, name: str) -> dict[str, Any]:
        return {"saliency_map": self.save(Image.fromarray(result), f"{SALIENCY_MAPS}/{name}.png")}

    def draw(self, image: np.ndarray, result: np.ndarray) -> np.ndarray:
        """Dims what is not salient."""
        return (image * (0.2 + result[..., None] * np.float32(0.8 / 255))).astype(np.uint8)


def _resized_argmax(logits: Tensor, size: tuple[int, int], align_corners: bool) -> Tensor:
    """(C, h, w) -> the int16 (H, W) best class after a bilinear resize, one class at a time."""
    best = logits.new_full(size, -torch.inf)
    labels = torch.zeros_like(best, dtype=torch.int16)
    for label, plane in enumerate(logits):
        plane = F.interpolate(plane[None, None], size, mode="bilinear", align_corners=align_corners)
        labels.masked_fill_(plane[0, 0] > best, label)
        torch.maximum(best, plane[0, 0], out=best)
    return labels


def _palette(model: Any, count: int) -> np.ndarray:
    """uint8 (count, 3): the data set's colours, or else fixed random ones."""
    own = model.dataset_meta.get("palette")
    if isinstance(own, list | tuple) and len(own) >= count:
        return np.array(own[:count], np.uint8)
    return np.random.default_rng(0).integers(0, 256, (count, 3)).astype(np.uint8)


_PREDICTORS: dict[str, type[Predictor]] = {
    "BaseClassifier": Classification,
    "BaseDetector": Detection,
    "BaseSegmentor": Segmentation,
    "PGNet": Saliency,
}


def predictor_for(model: Any, out: Path, score_threshold: float, pictures: bool) -> Predictor:
    for kind in kinds_of(model):
        if kind == "SiameseSegmentor":
            raise UserError("A change detector takes two dates: call predict_pairs.")
        if kind in _PREDICTORS:
            return _PREDICTORS[kind](model, out, score_threshold, pictures)
    raise UserError(f"predict does not know the task of a {type(model).__name__}.")
