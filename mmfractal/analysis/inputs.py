"""Preparing images for a model of any task, whole and at a chosen size."""

from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from torch import Tensor

from mmfractal.errors import UserError
from mmfractal.io.images import ImageRange, load_image

MAX_SIDE = 4096
#: A short side, which keeps the image's shape, or (height, width).
Size = int | tuple[int, int]


def resized_image(
    path: str | Path, size: Size, image_range: ImageRange | None = None
) -> np.ndarray:
    """uint8 (H, W, 3) in RGB order."""
    image = mmcv.bgr2rgb(load_image(Path(path).expanduser(), image_range))
    height, width = image.shape[:2]
    if isinstance(size, int):
        size = (round(height * size / min(height, width)), round(width * size / min(height, width)))
    if max(size) > MAX_SIDE:
        raise UserError(
            f"{path} would be {size[0]}x{size[1]}, above the limit of {MAX_SIDE} a side."
        )
    return mmcv.imresize(image, size[::-1], interpolation="bicubic", backend="pillow")


def normalised(model: Any, image: np.ndarray) -> Tensor:
    """RGB (H, W, 3) -> the backbone's (1, 3, H, W) input."""
    preprocessor = model.data_preprocessor
    if getattr(model.backbone, "in_channels", 3) != 3:
        raise UserError(
            f"This needs a model of colour images, not {model.backbone.in_channels} bands."
        )
    pixels = torch.tensor(image).permute(2, 0, 1)[None].to(preprocessor.device).float()
    # The toolboxes load BGR, and each has its own name for the switch that undoes that.
    switches = ("to_rgb", "channel_conversion", "_channel_conversion", "band_mean")
    if not any(getattr(preprocessor, name, False) for name in switches):
        pixels = pixels.flip(1)
    if not hasattr(preprocessor, "mean"):
        return pixels
    return (pixels - preprocessor.mean[:3]) / preprocessor.std[:3]
