"""Images that a program hands over in memory."""

import cv2
import numpy as np
from PIL import Image, ImageOps

from mmfractal.errors import UserError
from mmfractal.utils.limits import MAX_ELONGATION

#: An array is uint8 and (H, W) or (H, W, bands): grey, RGB or RGBA.
Pixels = np.ndarray | Image.Image

_TO_BGR = {(): cv2.COLOR_GRAY2BGR, (1,): cv2.COLOR_GRAY2BGR}
_TO_BGR |= {(3,): cv2.COLOR_RGB2BGR, (4,): cv2.COLOR_RGBA2BGR}


def checked_size(image: Pixels, name: str) -> tuple[int, int]:
    """(height, width) before any turn. Raises ``UserError`` for what ``to_bgr`` would misread."""
    if isinstance(image, Image.Image):
        height, width = image.height, image.width
        wrong_depth = image.mode.startswith(("I", "F")) and f"the mode {image.mode}"
    elif image.ndim < 2 or image.shape[2:] not in _TO_BGR:
        raise UserError(
            f"{name} has the shape {image.shape}. Give (H, W, 3) in RGB order, (H, W, 4) with "
            f"alpha, or (H, W) for grey."
        )
    else:
        height, width = image.shape[:2]
        wrong_depth = image.dtype != np.uint8 and f"{image.dtype} values"
    if wrong_depth:
        raise UserError(
            f"{name} has {wrong_depth}, of no known range. Scale it to uint8, 0 to 255."
        )
    if not 0 < max(height, width) <= MAX_ELONGATION * min(height, width):
        raise UserError(
            f"{name} is {width}x{height} pixels: empty, or over {MAX_ELONGATION:,} times as long "
            f"as it is wide."
        )
    return height, width


def to_bgr(image: Pixels, name: str) -> np.ndarray:
    """What ``load_image`` gives for the same picture in a file: uint8 BGR (H, W, 3), upright."""
    if isinstance(image, Image.Image):
        try:
            image = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
        except (OSError, ValueError) as error:  # Pillow decodes only now
            raise UserError(f"{name} cannot be decoded: {error}") from error
    return cv2.cvtColor(np.ascontiguousarray(image), _TO_BGR[image.shape[2:]])
