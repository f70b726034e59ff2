"""The classifiers that are compared, and the work that each is timed on."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.nn import FractalMamba, Vim
from mmfractal.utils.timm_names import TIMM_PREFIX, timm_settings

_CLASSES = 1000
# Table III's VMamba has 31M parameters, which is this shape and not that of our Tiny.
_VMAMBA = {"embed_dims": 96, "depths": (2, 2, 5, 2), "ssm_ratio": 2.0}


class TimedClassifier(nn.Module):
    def __init__(
        self, arch: str | Mapping[str, Any] = "tiny", with_cp: bool = False, **variant: Any
    ) -> None:
        super().__init__()
        self.backbone = FractalMamba(arch, out_indices=-1, with_cp=with_cp, **variant)
        self.head = nn.Linear(self.backbone.out_channels[0], _CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images)[0].mean((2, 3)))


class VimClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = Vim()
        self.head = nn.Linear(self.backbone.out_channels[0], _CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images)[0])


Builders = Mapping[str, Callable[[], nn.Module]]
PEERS: Builders = {
    "ConvNeXt-T": lambda: torchvision.models.convnext_tiny(stochastic_depth_prob=0.0),
    "Swin-T": lambda: torchvision.models.SwinTransformer(
        [4, 4], 96, [2, 2, 6, 2], [3, 6, 12, 24], [7, 7], stochastic_depth_prob=0.0
    ),
}
#: These run on this project's scan, and not on their authors' kernels.
_MAMBA_PEERS: Builders = {
    "VMamba": lambda: TimedClassifier(_VMAMBA, curve="raster", fhsc=None, rope=None, d_state=1),
    "Vim": VimClassifier,
}


def peer_builder(name: str, side: int) -> Callable[[], nn.Module]:
    """What builds the peer of that name with random weights, for images of that side."""
    if name.startswith(TIMM_PREFIX):
        return _timm_builder(name.removeprefix(TIMM_PREFIX), side)
    builders = {**PEERS, **_MAMBA_PEERS}
    for known, builder in builders.items():
        if known.lower() == name.lower():
            return builder
    raise UserError(f"There is no peer {name}. Choose from {', '.join(builders)} and timm:NAME.")


def _timm_builder(name: str, side: int) -> Callable[[], nn.Module]:
    import timm  # which takes seconds

    settings = timm_settings(name)
    sized = {"img_size": side} if settings.fixed_input_size else {}

    def build() -> nn.Module:
        try:
            return timm.create_model(name, num_classes=_CLASSES, **sized)
        except (AssertionError, TypeError) as error:
            raise UserError(f"timm cannot build {name} for {side} pixels: {error}") from error

    return build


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
