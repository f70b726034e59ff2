"""Pipeline steps for pairs.

Both dates travel as one (H, W, 2 * bands) image, so any geometric step that takes many channels,
such as MMSegmentation's ``RandomCrop`` and ``RandomFlip``, moves them and the mask alike.
"""

from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.datasets import PackSegInputs

from mmfractal.io.scenes import no_data
from mmfractal.registry import TRANSFORMS

from .dataset import load_labelled_pair

Results = dict[str, Any]
_CACHE_BYTES = 4 * 10**9


@TRANSFORMS.register_module()
class LoadPair(BaseTransform):
    """Loads both dates and the mask.

    Args:
        cache: keep up to 4 GB of pairs, at 8 bytes per pixel and band, in every loader process.
    """

    def __init__(self, cache: bool = False) -> None:
        self.cache, self._room = cache, _CACHE_BYTES
        self._kept: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def transform(self, results: Results) -> Results:
        image, labels = self._kept.get(results["img_path"]) or load_labelled_pair(results)
        if self.cache and results["img_path"] not in self._kept and image.nbytes <= self._room:
            self._room -= image.nbytes
            self._kept[results["img_path"]] = image, labels
        shapes = dict.fromkeys(("img_shape", "ori_shape"), labels.shape)
        return {
            **results,
            **shapes,
            "img": image,
            "gt_seg_map": labels,
            "seg_fields": ["gt_seg_map"],
        }


@TRANSFORMS.register_module()
class JitterDates(BaseTransform):
    """Changes the light of each date on its own, by factors, so in any units and bands.

    Each argument is the largest relative change: of all values, of their distance from the
    band's mean, of their distance from the pixel's mean, and of each band by itself.
    """

    def __init__(
        self,
        brightness: float = 0.2,
        contrast: float = 0.2,
        saturation: float = 0.0,
        tint: float = 0.05,
    ) -> None:
        self.brightness, self.contrast = brightness, contrast
        self.saturation, self.tint = saturation, tint

    def transform(self, results: Results) -> Results:
        if not no_data(results["img"]).all():
            dates = np.split(results["img"].transpose(2, 0, 1).copy(), 2)
            results["img"] = np.concatenate([self._jitter(d) for d in dates]).transpose(1, 2, 0)
        return results

    def _jitter(self, date: np.ndarray) -> np.ndarray:
        """(bands, H, W)."""
        known = ~np.isnan(date)
        for axes, spread in (((0,), self.saturation), ((1, 2), self.contrast)):
            count = known.sum(axes, np.float32, keepdims=True).clip(min=1)
            mean = np.nansum(date, axes, keepdims=True) / count
            date = mean + (date - mean) * _factor(spread)
        return date * (_factor(self.brightness) * _factor(self.tint, len(date), 1, 1))


def _factor(spread: float, *shape: int) -> np.ndarray:
    return np.random.uniform(1 - spread, 1 + spread, shape).astype(np.float32)


@TRANSFORMS.register_module()
class PackPair(PackSegInputs):
    """A (2 * bands, H, W) tensor and its ``SegDataSample``. ``img_path`` is the later date."""

    meta_keys: tuple[str, ...]

    def __init__(self) -> None:
        super().__init__()
        self.meta_keys = (*self.meta_keys, "name", "before_path", "reading", "window")
