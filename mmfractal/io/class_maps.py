"""Reading segmentation masks, whose pixels are class numbers or colours."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError

from .failures import read_errors
from .images import open_header
from .orientation import orientation_of, upright

IGNORED = 255
_GDAL_NO_DATA = 42113  # a TIFF tag
Colour = tuple[int, int, int]
#: What stands for a class in a file.
MaskValue = int | Colour
BLACK, WHITE = (0, 0, 0), (255, 255, 255)


@dataclass(frozen=True)
class StoredMask:
    """A grey file has only numbers, a colour file only ``rgb``, and a palette file both."""

    numbers: np.ndarray | None  # int32 (H, W)
    rgb: np.ndarray | None = None  # uint8 (H, W, 3)
    palette: np.ndarray | None = None  # uint8 (256, 3)
    #: The number that a GeoTIFF declares to mean no data.
    no_data: float | None = None

    @property
    def colours(self) -> np.ndarray | None:
        """uint8 (H, W, 3), unless the file is grey."""
        return self.rgb if self.palette is None else self.palette[self.numbers]

    def colour_keys(self) -> np.ndarray:
        """(H, W) ``packed`` colours. A number above 255 is no grey, and comes negated."""
        if self.numbers is None:
            return packed(self.rgb)
        if self.palette is not None:
            return packed(self.palette)[self.numbers]
        return np.where(self.numbers > 255, -self.numbers, self.numbers * 0x010101)


def packed(colours: Any) -> np.ndarray:
    """(..., 3) -> int32 (...), as in 0xRRGGBB."""
    red, green, blue = np.moveaxis(np.asarray(colours, np.int32), -1, 0)
    return red << 16 | green << 8 | blue


def unpacked(key: int) -> MaskValue:
    """What one of ``colour_keys`` stands for."""
    return -key if key < 0 else (key >> 16, key >> 8 & 255, key & 255)


class LossyMask(UserError):
    """Its edges are no longer those that were drawn."""


def read_stored_mask(path: str | Path) -> StoredMask:
    with read_errors(path, "mask"), open_header(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise LossyMask(
                f"The mask {path} is a JPEG, which blurs class numbers and colours. Export the "
                f"mask again, as a PNG."
            )
        pixels = image.convert("RGB") if image.mode in ("CMYK", "YCbCr", "LAB") else image
        values, mode, palette = np.asarray(pixels), pixels.mode, pixels.getpalette()
        declared = getattr(image, "tag_v2", {}).get(_GDAL_NO_DATA)
        no_data = None if declared is None else float(declared)
        if image.format != "TIFF":  # which Pillow turns by itself
            values = upright(values, orientation_of(image))
    if values.ndim == 3:
        colours = values[..., :3] if mode.startswith("RGB") else values[..., :1]
        if not _is_grey(colours):
            return StoredMask(None, rgb=np.ascontiguousarray(colours))
        values = values[..., 0]
    if palette and _is_grey(entries := np.reshape(palette, (-1, 3))):
        values, palette = entries[values, 0], None
    if values.dtype.kind == "f" and (values != np.round(values)).any():
        raise UserError(f"The mask {path} holds fractions, not class numbers.")
    palette = [*BLACK, *WHITE] if mode == "1" else palette
    table = np.array((palette + [0] * 768)[:768], np.uint8).reshape(256, 3) if palette else None
    return StoredMask(values.astype(np.int32), palette=table, no_data=no_data)


def _is_grey(colours: np.ndarray) -> bool:
    return bool((colours == colours[..., :1]).all())
