"""ImageNet's classes, and how its test images are prepared."""

from functools import cache
from typing import Any

_BICUBIC = {"backend": "pillow", "interpolation": "bicubic"}
#: The paper's protocol at 224 pixels.
STANDARD_PIPELINE: list[dict[str, Any]] = [
    {"type": "LoadImageFromFile"},
    {"type": "ResizeEdge", "scale": 256, "edge": "short", **_BICUBIC},
    {"type": "CenterCrop", "crop_size": 224},
    {"type": "PackInputs"},
]
CLASS_COUNT = 1000


@cache
def wordnet_ids() -> tuple[str, ...]:
    """The names of its class folders, in the order of their labels."""
    from timm.data import ImageNetInfo  # which takes seconds

    return tuple(ImageNetInfo().label_names())
