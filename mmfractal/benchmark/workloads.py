"""The classifiers that are compared, and the work that each is timed on."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from mmfractal.nn import FractalMamba

_CLASSES = 1000
Builders = Mapping[str, Callable[[], nn.Module]]
PEERS: Builders = {
    "ConvNeXt-T": lambda: torchvision.models.convnext_tiny(stochastic_depth_prob=0.0),
    "Swin-T": lambda: torchvision.models.SwinTransformer(
        [4, 4], 96, [2, 2, 6, 2], [3, 6, 12, 24], [7, 7], stochastic_depth_prob=0.0
    ),
}


class Classifier(nn.Module):
    def __init__(self, arch: str | Mapping[str, Any] = "tiny", with_cp: bool = False) -> None:
        super().__init__()
        self.backbone = FractalMamba(arch, out_indices=-1, with_cp=with_cp)
        self.head = nn.Linear(self.backbone.out_channels[0], _CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images)[0].mean((2, 3)))


class Workload:
    """A channels-last model, and random images to infer or train on. 16 bits mean autocast."""

    def __init__(
        self, model: Any, batch: int, side: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.model, self.dtype = model.to(device, memory_format=torch.channels_last), dtype
        self.images = torch.randn(batch, side, side, 3, device=device).permute(0, 3, 1, 2)
        self.labels = torch.randint(_CLASSES, (batch,), device=device)
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def _logits(self) -> Tensor:
        dtype = None if self.dtype == torch.float32 else self.dtype
        # A graph must not capture autocast's cache of weights, which is freed afterwards.
        with torch.autocast(self.images.device.type, dtype, bool(dtype), cache_enabled=False):
            return self.model(self.images)

    @torch.no_grad()
    def infer(self) -> Tensor:
        return self._logits()

    def train(self) -> None:
        F.cross_entropy(self._logits().float(), self.labels).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def resident_bytes(self) -> int:
        """What stays between calls: weights, images and the optimiser's moments."""
        moments = (x for state in self.optimizer.state.values() for x in state.values())
        return sum(x.nbytes for x in (*self.model.parameters(), self.images, *moments))
