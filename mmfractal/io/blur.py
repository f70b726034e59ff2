"""Telling the shades of a smoothed edge from classes."""

import cv2
import numpy as np

from .class_maps import StoredMask, packed

_FEWEST_BLENDS = 3
_LARGEST_CLASS_NUMBER = 31  # thin layers that are numbered in order look like a slope too


def is_blurred(mask: StoredMask) -> bool:
    """A blend lies on slopes between its neighbours, and a class has flat areas or is a ridge."""
    pixels = mask.colours if mask.colours is not None else mask.numbers
    assert pixels is not None
    if pixels.max() <= _LARGEST_CLASS_NUMBER:
        return False
    pixels = pixels if pixels.ndim == 3 else pixels.astype(np.float32)
    keys = (packed(pixels) if pixels.ndim == 3 else pixels).ravel()
    values, totals = np.unique(keys, return_counts=True)
    if len(values) < _FEWEST_BLENDS + 2:
        return False
    window = np.ones((3, 3), np.uint8)
    between = (cv2.erode(pixels, window) < pixels) & (pixels < cv2.dilate(pixels, window))
    on_slope = np.atleast_3d(between).any(2).ravel()
    sloping = np.bincount(np.searchsorted(values, keys[on_slope]), minlength=len(values))
    return int((sloping >= 0.8 * totals).sum()) >= max(_FEWEST_BLENDS, len(values) / 4)
