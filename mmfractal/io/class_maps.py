"""Reading segmentation masks whose pixels are class numbers."""

from pathlib import Path

import numpy as np

from mmfractal.errors import UserError

from .failures import naming
from .images import open_header
from .orientation import orientation_of, upright

IGNORED = 255


def load_class_map(path: str | Path) -> np.ndarray:
    """The int32 (H, W) numbers that a greyscale, 16-bit, palette or grey RGB(A) file holds.

    A palette with colours only paints its indexes, so those are the numbers. A grey palette is
    how PNG optimisers store a greyscale image, so there the grey levels are.
    """
    with naming(path, "mask"), open_header(path) as image:
        if image.format == "JPEG":
            raise UserError(
                f"The mask {path} is a JPEG, which blurs class numbers. Export the mask again, as "
                f"a PNG."
            )
        values, mode, palette = np.asarray(image), image.mode, image.getpalette()
        if image.format != "TIFF":  # which Pillow turns by itself
            values = upright(values, orientation_of(image))
    if values.ndim == 3:
        colours = values[..., :3] if mode.startswith("RGB") else values[..., :1]
        if not _is_grey(colours):
            raise UserError(
                f"The mask {path} holds colours, not class numbers. Save it as a greyscale or "
                f"palette PNG in which each pixel is the number of its class."
            )
        values = values[..., 0]
    if palette and _is_grey(entries := np.reshape(palette, (-1, 3))):
        values = entries[values, 0]
    if values.dtype.kind == "f" and (values != np.round(values)).any():
        raise UserError(f"The mask {path} holds fractions, not class numbers.")
    return values.astype(np.int32)


def _is_grey(colours: np.ndarray) -> bool:
    return bool((colours == colours[..., :1]).all())
