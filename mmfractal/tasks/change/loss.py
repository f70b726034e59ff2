"""Cross-entropy plus Lovász-softmax for two classes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfractal.registry import MODELS


def binary_lovasz(probability: Tensor, changed: Tensor, unchanged: Tensor) -> Tensor:
    """Lovász-softmax, averaged over the classes that are present; 0 if neither is.

    Args:
        probability: (n,) of change.
        changed, unchanged: bool (n,). A pixel that is neither is ignored.
    """
    # Both classes have the same errors, so one sort serves both.
    errors, order = (changed.float() - probability).abs().sort(descending=True)
    members = torch.stack([changed[order], unchanged[order]])
    seen, others = members.cumsum(1), members.flip(0)
    size = seen[:, -1:]
    union = (size + seen.flip(0)).clamp(min=1).float()
    # The steps of the Jaccard loss in closed form: subtracting neighbours would lose their digits.
    steps = (members + others * (size - seen) / (union - 1).clamp(min=1)) / union
    return (steps * errors).sum() / (size > 0).sum().clamp(min=1)


@MODELS.register_module()
class ChangeLoss(nn.Module):
    """Logits (b, 2, H, W) and labels (b, H, W) -> a scalar, finite also if all are ignored.

    Args:
        lovasz_weight: of the Lovász term, which is taken over one process's whole batch.
        changed_weight: of a changed pixel in the cross-entropy; an unchanged one has 1.
    """

    loss_name = "loss_change"

    def __init__(self, lovasz_weight: float = 0.75, changed_weight: float = 1.0) -> None:
        super().__init__()
        self.lovasz_weight, self.changed_weight = lovasz_weight, changed_weight

    def forward(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None, ignore_index: int = 255
    ) -> Tensor:
        """``weight`` (b, H, W), from a pixel sampler, applies to the cross-entropy."""
        margin = (logits[:, 1].float() - logits[:, 0].float()).flatten()
        labels = labels.flatten()
        changed, unchanged = ((labels == k) & (labels != ignore_index) for k in (1, 0))
        weights = unchanged + changed * self.changed_weight
        if weight is not None:
            weights = weights * weight.flatten()
        entropy = (F.softplus(torch.where(changed, -margin, margin)) * weights).sum()
        entropy = entropy / weights.sum().clamp(min=torch.finfo(margin.dtype).eps)
        return entropy + self.lovasz_weight * binary_lovasz(margin.sigmoid(), changed, unchanged)
