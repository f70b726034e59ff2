"""Imagery as a screen can show it."""

from pathlib import Path

import numpy as np
from PIL import Image

from mmfractal.utils.files import replacing

from .rasters import Raster

#: The longest side of one date in a picture. A larger scene is shown by every n-th pixel.
PICTURE_SIDE = 2048
_STRETCH_PERCENTILES = (2, 98)


def viewable(raster: Raster) -> np.ndarray:
    """uint8 RGB (h, w, 3) of the first three bands, stretched unless they have 8 bits."""
    shown = raster.overview(PICTURE_SIDE)[..., [0, 1, 2] if raster.bands >= 3 else [0, 0, 0]]
    for band in np.moveaxis(shown, 2, 0) if raster.dtype != np.uint8 else ():
        if (known := band[~np.isnan(band)]).size:
            low, high = np.percentile(known, _STRETCH_PERCENTILES)
            band[...] = (band - low) * (255 / ((high - low) or 1))
    return np.nan_to_num(shown, copy=False).clip(0, 255).astype(np.uint8)


def save_picture(picture: np.ndarray, path: Path) -> None:
    with replacing(path) as scratch:
        Image.fromarray(picture).save(scratch, "PNG", compress_level=1)
