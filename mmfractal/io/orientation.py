"""Turning pixels as a file's orientation tag says."""

import struct

import numpy as np
from PIL import ExifTags, Image

QUARTER_TURNS = (5, 6, 7, 8)
# By orientation: the steps along rows and columns, after any swap of the two.
_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}


def orientation_of(image: Image.Image) -> int:
    """From 1, which is upright, to 8. Damaged metadata does not spoil the pixels."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return orientation if orientation in _STEPS else 1


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Of (H, W, ...) values as they are stored."""
    if orientation not in _STEPS:
        return values
    rows, columns = _STEPS[orientation]
    turned = values.swapaxes(0, 1) if orientation in QUARTER_TURNS else values
    return turned[::rows, ::columns].copy()
