"""What a segmentor of scenes gets in place of MMSegmentation's preprocessor of photos."""

from collections.abc import Sequence
from typing import Any

from mmseg.models import SegDataPreProcessor

from mmfractal.errors import UserError
from mmfractal.registry import MODELS

COARSEST_STRIDE = 32


@MODELS.register_module()
class ScenePreprocessor(SegDataPreProcessor):
    """Normalises each band of (bands, H, W) inputs. NaN, which marks no data, becomes the mean.

    Args:
        mean, std: one value per band of one date, in the files' units and order.
    """

    #: How many images lie on top of each other, and what their sides are padded to a multiple of.
    dates, multiple = 1, COARSEST_STRIDE

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        if not all(value > 0 for value in std):
            raise UserError(f"model.data_preprocessor.std must be above 0, got {list(std)}.")
        self.band_mean, self.band_std = list(map(float, mean)), list(map(float, std))
        padding = {"size_divisor": self.multiple}
        super().__init__(
            self.band_mean * self.dates, self.band_std * self.dates, **padding, test_cfg=padding
        )

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        batch = super().forward(data, training)
        return {**batch, "inputs": batch["inputs"].nan_to_num(0.0)}
