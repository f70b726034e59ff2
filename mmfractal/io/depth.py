"""From values of over 8 bits to the levels 0 to 255 that a model of photos takes."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from mmfractal.errors import UserError
from mmfractal.utils.doubts import refuse_unless_trusted
from mmfractal.utils.once import warn_once

#: The values that are black and white.
ImageRange = tuple[float, float]
#: No sensor measures these, or anything beyond ``HUGE``.
FILLERS, HUGE = (-32768, -32767, -9999, -999), 1e30

#: White in the scales that cameras, scanners and programs use.
_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_OUTLIERS = 0.001
_WHERE = (
    "That goes into --cfg-options, or into a config for --config. Or save the image with 8 bits."
)


def checked_range(image_range: Any) -> ImageRange | None:
    match image_range:
        case None:
            return None
        case [int() | float() as low, int() | float() as high] if 0 < high - low < math.inf:
            return low, high
    raise UserError(
        f"image_range is the value of black and the higher one of white, such as "
        f"image_range=0,4095; got {image_range!r}."
    )


def fitting_range(images: Iterable[np.ndarray]) -> ImageRange | None:
    """A usual scale if their values spread over one, and else their own ends. None for no image.

    Hot pixels and filler do not count, since they would leave all else black.
    """
    if not (ends := [pair for pair in map(_ends, images) if pair]):
        return None
    low, high = float(np.min(ends)), float(np.max(ends))
    white = next((white for white in _WHITES if high <= white), math.inf)
    if low == high or (0 <= low <= high / 2 and high > white / 8):
        return 0, min(white, max(high, _WHITES[-1]))
    room = (high - low) / 10  # for the images that were not measured
    return low - room, high + room


def _ends(image: np.ndarray) -> list[float]:
    values = image[(np.abs(image) < HUGE) & ~np.isin(image, FILLERS)]
    unsaturated = values[values != _WHITES[-1]]
    values = unsaturated if unsaturated.any() else values
    if not values.size:
        return []
    low, high = np.quantile(values, [_OUTLIERS, 1 - _OUTLIERS])
    return [low, high] if low < high else [values.min(), values.max()]


def levels_of(values: np.ndarray, image_range: ImageRange | None) -> np.ndarray:
    """float32 from 0 to 255, where NaN stays. Without a range, the high byte of 16 bits."""
    values = values.astype(np.float32, order="C")
    if not image_range:
        return np.floor(values / 256)
    low, high = image_range
    with np.errstate(over="ignore"):
        return ((values - low) * (255 / (high - low))).clip(0, 255).round()


def check_depth(
    name: object, values: np.ndarray, dtype: np.dtype, image_range: ImageRange | None
) -> None:
    """Refuse ``values``, stored as ``dtype``, that ``levels_of`` would make black or white."""
    peak = float(np.nanmax(values, initial=0))
    white = next((white for white in _WHITES if peak <= white), peak)
    fix = f"name the values of black and white, as in image_range=0,{white:g}. {_WHERE}"
    if not image_range:
        if dtype != np.uint16:
            raise UserError(
                f"The image {name} holds {dtype} values, and the model was trained on none. To "
                f"read it, {fix}"
            )
        if peak and white < _WHITES[-1]:
            raise UserError(
                f"{name} is a 16-bit image whose values reach only {peak:g}, so it would be read "
                f"as nearly black. If it is that dark, set image_range=0,65535. Otherwise {fix}"
            )
        return
    low, high = image_range
    told = f"{name} reaches {peak:g}, but the model reads {low:g} as black and {high:g} as white"
    is_fraction = dtype.kind == "f" and 0 < peak <= 1 and high >= 255
    if is_fraction or (values > high + (high - low)).mean() > 0.5:
        raise UserError(f"{told}. If its scale is another, {fix}")
    is_white = (values > high).mean() > 0.5
    if is_white or (peak and peak - low < (high - low) / 16):
        told += f", so it is {'mostly white' if is_white else 'nearly black'}."
        refuse_unless_trusted(f"{told} If its scale is another, {fix}")
        warn_once("clipped image" if is_white else "dark image", f"{told} Others are not named.")
