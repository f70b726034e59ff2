"""Rounds a linear layer's weights to 8 bits, in the layout of ``kernels/cpu/int8.h``."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# As in kernels/cpu/block_interface.h.
_PACKED_ROWS, _LARGEST_GROUP = 8, 384


def pack(weight: Tensor, bias: Tensor | None) -> tuple[Tensor, int]:
    """The ``packed`` and ``group`` of a ``Linear``, for a weight (outputs, inputs) and its bias."""
    outputs, inputs = weight.shape
    groups = math.ceil(inputs / _LARGEST_GROUP)
    group, padding = 4 * math.ceil(inputs / groups / 4), -outputs % _PACKED_ROWS
    weight = F.pad(weight, (0, groups * group - inputs, 0, padding))
    weight = weight.reshape(-1, _PACKED_ROWS, groups, group).permute(2, 0, 1, 3)
    # Without VNNI, two neighbours' products are summed in 16 bits, which hold 255 * 128.
    pairs = weight[..., ::2] + weight[..., 1::2]
    scales = (torch.maximum(weight.abs().amax(3), pairs.abs().amax(3)) / 127).clamp_min(1e-30)
    rounded = (weight / scales[..., None]).round_()
    biases = torch.zeros_like(scales)
    if bias is not None:
        biases[0] = F.pad(bias, (0, padding)).view(-1, _PACKED_ROWS)
    quads = rounded.to(torch.int8).contiguous().view(torch.int32).mT
    floats = torch.stack([scales, rounded.sum(3), biases], dim=2)
    return torch.cat([quads, floats.view(torch.int32)], dim=2).contiguous(), group
