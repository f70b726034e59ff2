"""Run an exported classifier or detector on a photo: python run_onnx.py MODEL.onnx PHOTO.

Copy this file into your own program. It gives the network the same input as `mmfractal predict`
does, and for photos it needs neither PyTorch nor mmfractal. An exported graph stores these facts:

- classes, size: the classes' names, and the input's height and width, or None for any size.
- colours: RGB or BGR, for a model of colour photos.
- image_range: the values of black and white in a file of more than 8 bits. Without it, 16-bit
  values keep their high byte.
- steps: each resize, crop and padding, in order. Any other step is given only by its name.
- mean, std, multiple: the normalisation, after which zeros pad the sides to that multiple.
- reading: the bands, no-data value, units and resolution with which scenes are read.
- score_threshold, mask_threshold: the score above which an object counts, and the probability from
  which a pixel is in its mask.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
from PIL import Image, ImageOps

_ORIENTATION = 274  # an EXIF tag


class ExportedModel:
    def __init__(self, path: str) -> None:
        self.session = onnxruntime.InferenceSession(path)
        stored = self.session.get_modelmeta().custom_metadata_map
        self.facts = {key: json.loads(text) for key, text in stored.items()}

    def read_photo(self, path: str) -> Image.Image:
        """In 8-bit RGB, and turned as its EXIF tag says."""
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
        values = cv2.imdecode(np.fromfile(path, np.uint8), flags)
        if values is None:
            raise ValueError(f"{path} is not an image that OpenCV can read")
        with Path(path).open("rb") as file:
            is_tiff = file.peek().startswith((b"II", b"MM"))  # which both libraries always turn
            if is_tiff and values.itemsize == 1:
                return Image.open(file).convert("RGB")
            turn = 1 if is_tiff else Image.open(file).getexif().get(_ORIENTATION, 1)
        if values.itemsize > 1 and self.facts["image_range"]:
            black, white = self.facts["image_range"]
            values = np.nan_to_num((np.float32(values) - black) * (255 / (white - black)))
            values = values.clip(0, 255).round()
        elif values.itemsize > 1:
            values = values >> 8
        photo = Image.fromarray(cv2.cvtColor(values.astype(np.uint8), cv2.COLOR_BGR2RGB))
        photo.getexif()[_ORIENTATION] = turn
        return ImageOps.exif_transpose(photo)

    def as_input(self, values: np.ndarray) -> np.ndarray:
        """(H, W, bands), with NaN for no data -> (1, bands, H, W)."""
        mean, std = np.array(self.facts.get("mean", 0)), self.facts.get("std", 1)
        padding = [(0, -side % self.facts["multiple"]) for side in values.shape[:2]]
        padded = np.pad(np.nan_to_num((values - mean) / std), [*padding, (0, 0)])
        return padded.astype(np.float32).transpose(2, 0, 1)[None]

    def prepare(self, path: str) -> np.ndarray:
        photo = self.read_photo(path)
        for step in self.facts["steps"]:
            photo = _apply(step, photo)
        direction = {"RGB": 1, "BGR": -1}[self.facts["colours"]]
        return self.as_input(np.array(photo)[..., ::direction])

    def prepare_tile(self, paths: Sequence[str], top: int = 0, left: int = 0) -> np.ndarray:
        """Of one scene, or of an earlier and a later one. This needs mmfractal's reader."""
        from mmfractal.io.scenes import Reading
        from mmfractal.tasks.scenes.dates import open_dates

        height, width = self.facts["size"] or (512, 512)
        with open_dates(paths, Reading(**self.facts["reading"])) as dates:
            return self.as_input(dates.read(slice(top, top + height), slice(left, left + width)))

    def run(self, images: np.ndarray, outputs: list[str] | None = None) -> list[np.ndarray]:
        if (size := self.facts["size"]) and size != list(images.shape[2:]):
            raise ValueError(f"The graph takes {size}, not {images.shape[2:]}. Export --size any.")
        return self.session.run(outputs, {"images": images})

    def logits(self, images: np.ndarray) -> np.ndarray:
        """Of one prepared image. A segmentor's are still to be resized to the photo."""
        return self.run(images, ["logits"])[0][0]

    def detect(self, path: str, threshold: float = 0.3) -> Iterator[tuple[Any, ...]]:
        """Each object's class, score, box and mask, in the photo's own pixels."""
        images, (width, height) = self.prepare(path), self.read_photo(path).size
        boxes, scores, labels, *masks = self.run(images)
        boxes = boxes * np.tile([width / images.shape[3], height / images.shape[2]], 2)
        for i in np.flatnonzero(scores > max(threshold, self.facts["score_threshold"])):
            mask = self._paste(masks[0][i], boxes[i], width, height) if masks else None
            yield self.facts["classes"][labels[i]], scores[i], boxes[i], mask

    def _paste(self, mask: np.ndarray, box: np.ndarray, width: int, height: int) -> np.ndarray:
        """Probabilities within the box -> bool (height, width)."""

        def bilinear(start: float, stop: float, pixels: int) -> np.ndarray:
            places = (np.arange(pixels)[:, None] + 0.5 - start) / max(stop - start, 1e-6)
            return (1 - abs(places * len(mask) - 0.5 - np.arange(len(mask)))).clip(0)

        rows, columns = bilinear(box[1], box[3], height), bilinear(box[0], box[2], width)
        return rows @ mask @ columns.T >= self.facts["mask_threshold"]


def _apply(step: dict[str, Any], photo: Image.Image) -> Image.Image:
    own, size = np.array(photo.size), np.array(step.get("size", ())[::-1])
    if "within" in step:  # it keeps the photo's shape
        sides = {"long": own.max(), "short": own.min()}
        fits = [own * limit / sides[side] for side, limit in step["within"].items()]
        size = np.maximum(np.min(fits, axis=0) + 0.5 * step["rounds"], 1).astype(int)
    if step["do"] == "resize" and step["library"] == "pillow":
        return photo.resize(size.tolist(), Image.Resampling[step["interpolation"].upper()])
    if step["do"] == "resize":
        kind = step["interpolation"].removeprefix("bi").replace("lanczos", "lanczos4").upper()
        resized = cv2.resize(np.array(photo), size, interpolation=getattr(cv2, f"INTER_{kind}"))
        return Image.fromarray(resized)
    if step["do"] == "crop":
        corner = np.round((own - size) / 2).clip(0)
        return photo.crop((*corner, *np.minimum(corner + size, own)))
    if step["do"] == "pad":
        padded = Image.new("RGB", size.tolist(), tuple(step["colour"]))
        padded.paste(photo, ((size - own) // 2).tolist())
        return padded
    raise NotImplementedError(step["do"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("photo")
    args = parser.parse_args()
    model = ExportedModel(args.model)
    if "score_threshold" in model.facts:
        for name, score, box, _ in model.detect(args.photo):
            print(name, f"{score:.2f}", box.round().tolist())
    elif (logits := model.logits(model.prepare(args.photo))).ndim == 1:
        print(model.facts["classes"][logits.argmax()])
    else:
        parser.error("this prints no masks; call ExportedModel.logits from your own program")


if __name__ == "__main__":
    main()
