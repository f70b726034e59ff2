"""Data sets and the reading of images and masks.

The data sets themselves build on the toolboxes, and are imported when a config names them.
"""

from mmfractal import compat  # noqa: F401

from .binary_masks import load_binary_mask
from .class_maps import load_class_map
from .images import find_images, load_image

__all__ = ["find_images", "load_binary_mask", "load_class_map", "load_image"]
