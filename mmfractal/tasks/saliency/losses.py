"""PGNet's losses. Logits and masks are (b, 1, H, W), and masks lie from 0 to 1."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def structure_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Binary cross-entropy, plus one less each image's smoothed soft IoU."""
    scores = logits.float().sigmoid()
    common = (scores * masks).sum((1, 2, 3))
    union = (scores + masks).sum((1, 2, 3)) - common
    overlap = ((common + 1) / (union + 1)).mean()
    return F.binary_cross_entropy_with_logits(logits.float(), masks) + 1 - overlap


def _pairwise(maps: Tensor) -> Tensor:
    flat = maps.flatten(2)
    return flat[..., None] * flat[..., None, :]


def attention_guided_loss(affinity: Tensor, masks: Tensor, auxiliary: Sequence[Tensor]) -> Tensor:
    """(b, 1, HW, HW) logits should link salient pixels, most of all where the branches err."""
    target = _pairwise(masks)
    guesses = torch.stack([_pairwise(x.detach().float().sigmoid()) for x in auxiliary])
    errors = (target - guesses).abs().sum(0)
    return F.binary_cross_entropy_with_logits(affinity.float(), target, weight=1 + errors / 2)
