"""A scene's bands and the scale of its values, against those of other scenes and of a model."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from mmengine.logging import print_log

from mmfractal.errors import UserError, listing
from mmfractal.io.rasters import Raster, band_key
from mmfractal.utils.doubts import refuse_unless_trusted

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


def check_band_names(scene: Raster, trained: Sequence[str], were_stated: bool = True) -> None:
    """A file that shares no name with ``trained`` may describe those bands in words of its own."""
    own, known = (list(map(band_key, names)) for names in (scene.band_names, trained))
    if known and own != known and (set(own) & set(known) or (scene.is_folder and were_stated)):
        raise UserError(
            f"{scene.name} has the bands {listing(scene.band_names, 20)}, but the model was "
            f"trained on {listing(trained, 20)}. Say which stand for those, in that order, with "
            f"--bands, or a data set's option `bands`."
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


def check_scale(
    pixels: np.ndarray, name: str, normaliser: Any, fix: str, dtypes: tuple[Any, Any] = (None, None)
) -> None:
    """Catch 16-bit values under an 8-bit normalisation, 0-1 floats under either, and the like.

    Args:
        dtypes: that of the file, and any of the training files. Snow can be several times as
            bright as the training ground, but in another type the scale is the likelier cause.
    """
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
    own, trained = dtypes
    if trained and str(own) != trained and excess > _SCALE_WARNED and not is_dark:
        raise UserError(f"{message} It holds {own}, and the model was trained on {trained}.")
    if excess > _SCALE_REFUSED and not is_dark:
        raise UserError(message)
    if excess > _SCALE_WARNED:
        if not is_dark:
            refuse_unless_trusted(message)
        print_log(message, logger="current", level=logging.WARNING)
