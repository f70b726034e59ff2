"""What an exported file computes, and how it is compared with its model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Graph(nn.Module):
    """Normalised (b, channels, H, W) images -> the outputs of ``compute``, by their names."""

    #: Otherwise it takes one image, pads it itself, and can be written only as ONNX.
    is_batched = True

    def __init__(self, model: Any, compute: Callable[[Any, Tensor], dict[str, Tensor]]) -> None:
        super().__init__()
        self.model: Any = model
        self.compute = compute
        #: Entries for the file's description, beside those that every graph has.
        self.facts: dict[str, Any] = {}

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.compute(self.model, images).values())

    def expected(self, images: Tensor) -> dict[str, Tensor]:
        """The model's own outputs."""
        return self.compute(self.model, images)

    def error(self, found: Sequence[Tensor], expected: Sequence[Tensor]) -> Tensor:
        """As a share of the largest output, or of 1 if that is smaller. It keeps a NaN."""
        if [x.shape for x in found] != [x.shape for x in expected]:
            return torch.tensor(torch.inf)
        pairs = zip(found, expected, strict=True)
        return torch.stack(
            [(x - y).abs().max() / y.abs().max().clamp(min=1) for x, y in pairs]
        ).max()
