"""A loss under which rare classes are still predicted."""

from typing import Any

import torch
from mmseg.models.losses import CrossEntropyLoss
from torch import Tensor

from mmfractal.io.class_maps import IGNORED
from mmfractal.registry import MODELS


@MODELS.register_module()
class BalancedCrossEntropy(CrossEntropyLoss):
    """A pixel weighs n ** -balance, if its class has n in the batch. The mean weight is 1."""

    def __init__(self, balance: float = 0.75, **options: Any) -> None:
        super().__init__(**options)
        self.balance = balance

    def forward(
        self,
        logits: Tensor,
        labels: Tensor,
        weight: Tensor | None = None,
        ignore_index: int = IGNORED,
        **options: Any,
    ) -> Tensor:
        """(b, classes, H, W) and (b, H, W) -> a scalar."""
        if self.balance:
            is_known = labels != ignore_index
            own = torch.bincount(labels.flatten())[labels].float() ** -self.balance * is_known
            own *= is_known.sum() / own.sum().clamp(min=1e-12)
            weight = own if weight is None else own * weight
        return super().forward(logits, labels, weight, ignore_index=ignore_index, **options)
