"""Non-maximum suppression with a result of one length, which a tracer can follow."""

import torch
import torch.nn.functional as F
from torch import Tensor


@torch.library.custom_op("mmfractal::best_boxes", mutates_args=())
def best_boxes(boxes: Tensor, scores: Tensor, overlap: float, limit: int) -> Tensor:
    """(n, 4) corners and (n,) scores -> (limit,) indices, best first, and -1 once none is left."""
    from torchvision.ops import nms

    return F.pad(nms(boxes, scores, overlap), (0, limit), value=-1)[:limit]


best_boxes.register_fake(lambda boxes, _, __, limit: boxes.new_empty(limit, dtype=torch.int64))
