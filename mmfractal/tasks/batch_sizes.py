"""Training at another image size in each step."""

from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F
from mmengine.logging import MessageHub
from torch import Tensor


def resize_for_step(images: Tensor, sides: Sequence[int]) -> Tensor:
    """(b, C, H, W) -> (b, C, S, S), with S drawn from ``sides``.

    The draw depends only on the step, so that no rank waits for another's larger images.
    """
    step = MessageHub.get_current_instance().get_info("iter", 0)
    side = int(np.random.default_rng(step).choice(sides))
    return F.interpolate(images.float(), (side, side), mode="bicubic", antialias=True)
