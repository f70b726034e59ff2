"""How a photo of any shape becomes the square that a classifier reads."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from PIL import Image

from mmfractal.data.splits import evenly
from mmfractal.errors import UserError, listing
from mmfractal.io.images import image_size
from mmfractal.registry import TRANSFORMS
from mmfractal.utils.config_tree import SPLITS, split_datasets

FRAMINGS = ("stretch", "pad", "crop")
_BICUBIC = {"backend": "pillow", "interpolation": "bicubic"}
_PHOTOS_MEASURED = 200
_SAME_SHAPE = 1.1


@TRANSFORMS.register_module()
class FitSquare(BaseTransform):
    """Resizes the whole image to ``scale`` by ``scale`` pixels.

    Args:
        framing: ``stretch``, or ``pad`` to keep its proportions.
        shrink: for training. It is made smaller by up to this share, and placed at random.
    """

    colour = (104, 116, 124)  # of the padding: ImageNet's mean, blue first

    def __init__(self, scale: int, framing: str = "pad", shrink: float = 0.0) -> None:
        if framing not in FRAMINGS[:2]:
            raise UserError(f"The framing is one of {listing(FRAMINGS)}, not {framing!r}.")
        if not isinstance(scale, int) or scale < 1:
            raise UserError(f"FitSquare's scale is one whole number of pixels, not {scale!r}.")
        self.scale, self.framing, self.shrink = scale, framing, shrink

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        photo = Image.fromarray(results["img"])
        sides = np.array(photo.size)
        whole = sides.max() if self.framing == "pad" else sides
        scale = self.scale * np.random.uniform(1 - self.shrink, 1) if self.shrink else self.scale
        size = np.maximum((2 * sides * scale + whole) // (2 * whole), 1).astype(int)
        room = self.scale - size
        corner = np.random.randint(room + 1) if self.shrink else room // 2
        square = Image.new("RGB", (self.scale, self.scale), self.colour)
        square.paste(photo.resize(size.tolist(), Image.Resampling.BICUBIC), corner.tolist())
        return results | {"img": np.array(square), "img_shape": square.size}


def measure_framing(datasets: Sequence[Any]) -> str:
    """Stretching keeps most detail. Photos of several shapes would each be distorted their way."""
    ratios = []
    for dataset in datasets:
        for index in evenly(list(range(len(dataset))), _PHOTOS_MEASURED):
            with suppress(KeyError, UserError):  # the check of the files names a faulty one
                height, width = image_size(dataset.get_data_info(index)["img_path"])
                ratios.append(width / height)
    return "stretch" if ratios and max(ratios) <= _SAME_SHAPE * min(ratios) else "pad"


def spell_out_crops(config: Any) -> None:
    """The framing ``crop`` is the toolbox's: random crops in training, and else the centre."""
    for data in [config, *split_datasets(config, *SPLITS)]:
        for key in {"pipeline", "train_pipeline", "test_pipeline"} & set(data):
            data[key] = [part for step in data[key] or () for part in _as_crop(step)]


def _as_crop(step: Any) -> list[Any]:
    if not isinstance(step, dict) or step.get("framing") != "crop":
        return [step]
    sized = {"scale": step["scale"], **_BICUBIC}
    if step.get("shrink"):
        return [{"type": "RandomResizedCrop", "crop_ratio_range": (0.4, 1.0), **sized}]
    centre = {"type": "CenterCrop", "crop_size": step["scale"]}
    return [{"type": "ResizeEdge", "edge": "short", **sized}, centre]
