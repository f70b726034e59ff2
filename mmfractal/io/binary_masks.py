"""Reading masks of two classes, in whichever form they were saved."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mmfractal.errors import UserError, listing
from mmfractal.utils.limits import check_decodable

from .class_maps import IGNORED
from .failures import read_errors
from .images import decode
from .rasters import GDAL_DRIVERS, colour_table, gdal_dataset, georeference_of, is_turned_picture

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # what JPEG keeps sharpest
_NOISE = 32  # grey levels within which JPEG's ringing mostly stays
_FEW_LEVELS = 16
_VALUES_SHOWN = 10


@dataclass
class MaskFile:
    """A mask as it is stored."""

    path: Path
    values: np.ndarray  # (H, W, 1 to 4): grey or RGB, then perhaps alpha
    has_palette: bool = False
    is_lossy: bool = False
    absent: np.ndarray | None = None  # (H, W): a GeoTIFF's no-data area
    georeference: dict[str, Any] = field(default_factory=dict)

    def labels(self, ignore_255: bool = False) -> np.ndarray:
        """uint8 (H, W): 0, 1, and 255 where ignored or without data."""
        labels = _classify(self, _grey_levels(self), ignore_255)
        if self.absent is not None:
            labels[self.absent] = IGNORED
        return labels


def load_binary_mask(path: str | Path, ignore_255: bool = False) -> np.ndarray:
    """uint8 (H, W) of 0 and 1, from a 0/1, 0/255, 1-bit, 16-bit, palette, RGB or RGBA file.

    Black is 0. Soft edges are thresholded at half, and a mask of several classes is refused.

    Args:
        ignore_255: the file holds 0 and 1, and 255 for pixels to ignore. Those stay 255, which
            a GeoTIFF's no-data area then also becomes.
    """
    labels = read_mask(path).labels(ignore_255)
    return labels if ignore_255 else (labels == 1).astype(np.uint8)


def read_mask(path: str | Path) -> MaskFile:
    path = Path(path).expanduser()
    if driver := GDAL_DRIVERS.get(path.suffix.lower()):
        with gdal_dataset(path, driver) as dataset, read_errors(path, "mask"):
            if not is_turned_picture(dataset, path):
                return _read_dataset(path, dataset)
    values, header = decode(path, "mask")
    return MaskFile(path, values, header.mode == "P", header.format in ("JPEG", "MPO"))


def _read_dataset(path: Path, dataset: Any) -> MaskFile:
    check_decodable(path, dataset.width, dataset.height)
    if dataset.count not in (1, 3) and (
        dataset.count > 4 or dataset.colorinterp[-1].name != "alpha"
    ):
        raise UserError(f"The mask {path} has {dataset.count} bands. Save it with one.")
    values = np.moveaxis(dataset.read(), 0, 2)
    absent = np.isnan(values).any(2)
    # Rasterisers often declare a class's own value as no data.
    if dataset.nodata not in (None, 0, 1, 255):
        filled = (values == dataset.nodata).all(2)
        is_16_bit_white = dataset.nodata == 65535 and not values[~filled].any()
        absent |= filled & (not is_16_bit_white)
    colours = colour_table(dataset)
    values = values if colours is None else colours[values[..., 0]]
    values[absent] = 0
    is_lossy = dataset.compression is not None and dataset.compression.name == "jpeg"
    return MaskFile(path, values, colours is not None, is_lossy, absent, georeference_of(dataset))


def _grey_levels(mask: MaskFile) -> np.ndarray:
    """(H, W): the grey of a grey mask, or else how much of its one colour a pixel has, of 255."""
    values = _on_black(mask) if mask.values.shape[2] in (2, 4) else mask.values
    grey = values[..., 0]
    is_grey = all(np.array_equal(grey, values[..., band]) for band in range(1, values.shape[2]))
    if is_grey and not (mask.has_palette and 1 < grey.max() < 255):
        return grey
    painted = values.max(2) > 0
    inks = values[painted]
    if (inks == inks[0]).all():
        return painted.astype(np.uint8)
    if is_grey:
        return grey
    luma = inks @ _LUMA
    ink = np.median(inks[luma > luma.max() / 2], axis=0)
    shares = luma / (ink @ _LUMA)
    if not mask.is_lossy and np.abs(inks - shares[:, None] * ink).max() > _NOISE:
        raise _several_classes(mask)
    return np.round(values @ _LUMA * (255 / (ink @ _LUMA))).clip(0, 255)


def _on_black(mask: MaskFile) -> np.ndarray:
    colours, alpha = mask.values[..., :-1], mask.values[..., -1:]
    if alpha.min() == alpha.max():
        return colours
    seen = np.round(colours * (alpha / np.float32(alpha.max()))).astype(colours.dtype)
    if not seen.any():
        raise UserError(
            f"The mask {mask.path} is partly black and partly transparent, and either could mean "
            f"changed. Save it as white on black."
        )
    return seen


def _classify(mask: MaskFile, grey: np.ndarray, ignore_255: bool) -> np.ndarray:
    levels = (
        np.flatnonzero(np.bincount(grey.ravel())) if grey.dtype == np.uint8 else np.unique(grey)
    )
    found = set(levels.tolist())
    if mask.is_lossy and 0 < levels[-1] < _NOISE:
        raise UserError(
            f"The mask {mask.path} is a JPEG with the values {listing(levels)}. JPEG does not "
            f"keep 0 and 1 apart: export the mask again, as a PNG."
        )
    if found <= {0, 1} or (ignore_255 and found <= {0, 1, IGNORED}):
        return grey.astype(np.uint8)
    if ignore_255:
        raise UserError(
            f"With ignore_255=True a mask holds 0, 1 and 255, but {mask.path} holds "
            f"{listing(levels, _VALUES_SHOWN)}. Correct the mask, or drop that option."
        )
    if found <= {0, 255} or found <= {0, 65535}:
        return (grey > 0).astype(np.uint8)
    if found <= {0, 1, 255} and not mask.is_lossy:
        raise UserError(
            f"The mask {mask.path} holds {listing(levels)}, so either 1 or 255 could mean changed. "
            f"Save it with two values. Or, if 255 marks pixels to ignore, give a ChangeDataset "
            f"ignore_255=True."
        )
    white = 1 if grey.dtype.kind == "f" and levels[-1] < 1.5 else 255 if levels[-1] < 384 else 65535
    scaled = np.round(grey * np.float32(255 / white))
    if (levels[0] < 0 and grey.dtype.kind == "i") or not _has_only_soft_edges(
        scaled.clip(0, 255).astype(np.uint8), mask.is_lossy
    ):
        raise _several_classes(mask)
    return (grey >= white / 2).astype(np.uint8)


def _has_only_soft_edges(grey: np.ndarray, is_lossy: bool) -> bool:
    """Resizing and JPEG leave greys on slopes between black and white. A class is a flat area."""
    levels = np.flatnonzero(np.bincount(grey.ravel()))
    between = levels[(levels > 0) & (levels < 255)]
    # Ringing shows just below white as well as just above black; class numbers do not.
    is_noisy = is_lossy or ((between >= 255 - _NOISE).any() and (between <= _NOISE).any())
    margin = _NOISE if is_noisy else 0
    middle = (grey > margin) & (grey < 255 - margin)
    if is_lossy or len(levels) > _FEW_LEVELS:
        darkest, brightest = _neighbourhood(grey, 5)
        return bool(middle.mean() < 0.5 and not (middle & (brightest - darkest <= 2)).any())
    if levels[-1] < 255 or not (between > _NOISE).any():
        return False
    darkest, brightest = _neighbourhood(grey, 3)
    flat = (darkest == brightest) & (grey > 0) & (grey < 255)
    on_slope = middle & (darkest < grey) & (grey < brightest)
    return bool(not flat.any() and middle.mean() < 0.3 and on_slope.sum() >= 0.8 * middle.sum())


def _neighbourhood(grey: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    window = np.ones((side, side), np.uint8)
    return cv2.erode(grey, window), cv2.dilate(grey, window)


def _several_classes(mask: MaskFile) -> UserError:
    pixels = mask.values.reshape(-1, mask.values.shape[2])
    colours = pixels[:, :3] if pixels.shape[1] > 2 else pixels[:, :1]
    if (colours == colours[:, :1]).all():
        found = f"values {listing(np.unique(colours), _VALUES_SHOWN)}"
    else:
        found = f"colours {listing(map(tuple, np.unique(colours, axis=0).tolist()), _VALUES_SHOWN)}"
    return UserError(
        f"The mask {mask.path} is not one of two classes: it holds the {found}. Save it with 0 "
        f"for unchanged, and 1 or 255 for changed."
    )
