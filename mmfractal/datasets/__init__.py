"""Data sets and transforms, grouped by task.

The data sets themselves build on the toolboxes, and are imported when a config names them.
"""

from mmfractal import compat  # noqa: F401
from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.io.class_maps import load_class_map
from mmfractal.io.folders import find_images
from mmfractal.io.images import load_image

__all__ = ["find_images", "load_binary_mask", "load_class_map", "load_image"]
