"""The scale of a scene's values, against that of other scenes and of a model's normalisation."""

import logging
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from mmengine.logging import print_log

from mmfractal.errors import UserError

# How many times larger or smaller than the normalisation expects the values may be.
_SCALE_WARNED, _SCALE_REFUSED = 3, 20
_SCALES_APART = 4
RESCALE = "Scale the image as the training images were."


class Scale(NamedTuple):
    name: str
    bands: int
    dtype: np.dtype
    #: The largest magnitude among some of its pixels.
    peak: float

    @classmethod
    def of(cls, name: object, bands: int, dtype: np.dtype, pixels: np.ndarray) -> "Scale":
        return cls(str(name), bands, dtype, float(np.nanmax(np.abs(pixels), initial=0)))

    def mismatch(self, first: "Scale") -> str | None:
        """One 16-bit file among 8-bit ones would hide in the statistics of the split."""
        low, high = sorted((self.peak, first.peak))
        is_apart = self.dtype != first.dtype and 0 < low * _SCALES_APART < high
        if self.bands == first.bands and not is_apart:
            return None
        return (
            f"{self.name} has {self.bands} bands of {self.dtype}, but {first.name} has "
            f"{first.bands} of {first.dtype}. Give all images the same bands and scale."
        )


def band_statistics(samples: Iterable[np.ndarray]) -> dict[str, list[float]]:
    """The ``mean`` and ``std`` of each band over (n, bands) samples, to four digits."""
    pixels = np.ma.masked_invalid(np.concatenate(list(samples)).astype(np.float64))
    spread = pixels.std(0).filled(0)
    columns = {"mean": pixels.mean(0).filled(0), "std": np.where(spread > 0, spread, 1)}
    return {name: [float(f"{value:.4g}") for value in row] for name, row in columns.items()}


def check_fit(
    samples: list[np.ndarray], name: str, split: str, taken: int, normaliser: Any, causes: list[str]
) -> None:
    """Of (n, bands) samples of the images ``name``, and a backbone that has ``taken`` bands."""
    bands, measured = samples[0].shape[1], band_statistics(samples)
    fix = (
        f"For the {split} split, set model.backbone.in_channels={bands}, and give "
        f"model.data_preprocessor mean={measured['mean']}, std={measured['std']}."
    )
    if not bands == taken == len(normaliser.band_mean) == len(normaliser.band_std):
        raise UserError(
            f"{name} have {bands} bands, but the backbone takes {taken}, the mean has "
            f"{len(normaliser.band_mean)} and the std {len(normaliser.band_std)}. {fix}"
        )
    check_scale(np.concatenate(samples).ravel(), name, normaliser, causes[0] if causes else fix)


def check_scale(pixels: np.ndarray, name: str, normaliser: Any, fix: str) -> None:
    """Catch 16-bit values under an 8-bit normalisation, 0-1 floats under either, and the like."""
    sizes = np.abs(pixels[np.isfinite(pixels)])
    if not sizes.any():
        return
    expected = np.mean(np.abs(normaliser.band_mean) + normaliser.band_std)
    excess = max(sizes.mean(dtype=np.float64) / expected, expected / sizes.max())
    message = (
        f"The values of {name} average {sizes.mean(dtype=np.float64):.4g} and reach "
        f"{sizes.max():.5g}, but the model normalises by a mean of about "
        f"{np.mean(normaliser.band_mean):.4g} and a std of {np.mean(normaliser.band_std):.4g}. "
        f"{fix}"
    )
    # A nearly black picture is small on any scale, but its whole numbers are no 0-1 fractions.
    is_dark = sizes.max() < expected <= 255 and (sizes == np.round(sizes)).all()
    if excess > _SCALE_REFUSED and not is_dark:
        raise UserError(message)
    if excess > _SCALE_WARNED:
        print_log(message, logger="current", level=logging.WARNING)
