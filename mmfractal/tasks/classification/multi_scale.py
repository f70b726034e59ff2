"""Multi-scale training of a classifier."""

from collections.abc import Sequence
from typing import Any

from mmpretrain.models import ClsDataPreprocessor

from mmfractal.registry import MODELS
from mmfractal.tasks.batch_sizes import resize_for_step


@MODELS.register_module()
class MultiScalePreprocessor(ClsDataPreprocessor):
    """Resizes each training batch to one of ``sizes``. Crop at the largest, to lose no detail."""

    def __init__(self, sizes: Sequence[int], **options: Any) -> None:
        super().__init__(**options)
        self.sizes = tuple(sizes)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        batch = super().forward(data, training)
        if training:
            batch["inputs"] = resize_for_step(batch["inputs"], self.sizes)
        return batch
