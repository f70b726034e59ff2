"""Pictures of predicted change."""

from pathlib import Path

import numpy as np
from PIL import Image

from mmfractal.datasets.rasters import Raster
from mmfractal.files import replacing

#: The longest side of one date in a picture. A larger scene is shown by every n-th pixel.
PICTURE_SIDE = 2048
CHANGE = (255, 0, 255)
# Told apart with any kind of colour vision.
HIT, MISS, FALSE_ALARM = (255, 255, 255), (0, 114, 255), (255, 128, 0)
_STRETCH_PERCENTILES = (2, 98)


def viewable(raster: Raster) -> np.ndarray:
    """uint8 RGB (h, w, 3) of the first three bands, stretched unless they have 8 bits."""
    shown = raster.overview(PICTURE_SIDE)[..., [0, 1, 2] if raster.bands >= 3 else [0, 0, 0]]
    for band in np.moveaxis(shown, 2, 0) if raster.dtype != np.uint8 else ():
        if (known := band[~np.isnan(band)]).size:
            low, high = np.percentile(known, _STRETCH_PERCENTILES)
            band[...] = (band - low) * (255 / ((high - low) or 1))
    return np.nan_to_num(shown, copy=False).clip(0, 255).astype(np.uint8)


def _tint(picture: np.ndarray, where: np.ndarray, colour: tuple[int, ...], share: float) -> None:
    picture[where] = np.round(picture[where] * (1 - share) + np.multiply(colour, share))


def overlay(picture: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """``picture`` (h, w, 3), tinted where ``changed`` (h, w)."""
    picture = picture.copy()
    _tint(picture, changed, CHANGE, 0.45)
    return picture


def error_map(picture: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Hits, misses and false alarms of two (h, w) label maps, on a darkened ``picture``."""
    picture = picture // 2
    for actual, said, colour in ((1, 1, HIT), (1, 0, MISS), (0, 1, FALSE_ALARM)):
        picture[(truth == actual) & (predicted == said)] = colour
    return picture


def save_picture(picture: np.ndarray, path: Path) -> None:
    with replacing(path) as scratch:
        Image.fromarray(picture).save(scratch, "PNG", compress_level=1)
