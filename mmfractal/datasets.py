"""Reading images and masks as the data sets do. Each task holds its own data sets."""

from . import compat  # noqa: F401
from .io.binary_masks import load_binary_mask
from .io.folders import find_images
from .io.images import load_image

__all__ = ["find_images", "load_binary_mask", "load_image"]
