"""ChangeMamba's decoder, on this project's scan."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor, nn

from mmfractal.errors import UserError
from mmfractal.nn import FractalBlock
from mmfractal.registry import MODELS

from .loss import ChangeLoss


class Arrangements(nn.Module):
    """Scans both dates together in three ways: (b, 2d, H, W) -> (b, 5 * channels, H, W)."""

    def __init__(self, dim: int, channels: int, block: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.stacked = nn.Sequential(nn.Linear(2 * dim, channels), block())
        self.interleaved = nn.Sequential(nn.Linear(dim, channels), block())
        self.side_by_side = nn.Sequential(nn.Linear(dim, channels), block())

    def forward(self, features: Tensor) -> Tensor:
        both = features.permute(0, 2, 3, 1).contiguous()
        dates = both.unflatten(3, (2, -1))  # (b, H, W, date, d)
        maps = (
            self.stacked(both),
            *self.interleaved(dates.flatten(2, 3)).unflatten(2, (-1, 2)).unbind(3),
            *self.side_by_side(dates.transpose(2, 3).flatten(2, 3)).unflatten(2, (2, -1)).unbind(2),
        )
        return torch.cat(maps, dim=3).permute(0, 3, 1, 2)


class Smoothing(nn.Module):
    """ResNet's basic block."""

    def __init__(self, channels: int, norm_cfg: dict[str, Any]) -> None:
        super().__init__()
        convolution = partial(ConvModule, channels, channels, 3, padding=1, norm_cfg=norm_cfg)
        self.first, self.second = convolution(), convolution(act_cfg=None)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.second(self.first(x)))


@MODELS.register_module()
class ChangeDecoder(BaseDecodeHead):
    """Maps (b, 2 * d_i, H_i, W_i), the earlier date's channels first -> logits (b, 2, H_0, W_0).

    Args:
        in_channels: d_i, the channels of one date at each level, shallowest first.
        channels: the decoder's width.
        drop_path_rate, with_cp: of every block.
        mixer: ``curve``, ``fhsc``, ``rope``, ``d_state`` and ``ssm_ratio`` of every block.
        **options: those of MMSegmentation's heads, such as ``norm_cfg`` and ``loss_decode``.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 128,
        drop_path_rate: float = 0.1,
        with_cp: bool = False,
        mixer: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        defaults = {
            "num_classes": 2,
            "out_channels": 2,
            "in_index": list(range(len(in_channels))),
            "input_transform": "multiple_select",
            "dropout_ratio": 0.0,
            "norm_cfg": {"type": "BN"},
            "loss_decode": {"type": ChangeLoss},
        }
        super().__init__(in_channels, channels, **(defaults | options))
        if self.out_channels != 2:
            raise UserError("ChangeDecoder has two outputs: unchanged and changed.")
        block = partial(FractalBlock, channels, drop_path_rate, with_cp, **(mixer or {}))
        self.arrangements = nn.ModuleList(Arrangements(d, channels, block) for d in in_channels)
        self.fusions = nn.ModuleList(
            ConvModule(5 * channels, channels, 1, norm_cfg=self.norm_cfg) for _ in in_channels
        )
        self.smoothings = nn.ModuleList(Smoothing(channels, self.norm_cfg) for _ in in_channels[1:])

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        if (given := [level.shape[1] // 2 for level in inputs]) != list(self.in_channels):
            raise UserError(
                f"model.decode_head.in_channels is {self.in_channels}, but the backbone gives "
                f"{given} channels. Change it along with the backbone and its out_indices."
            )
        x = self.fusions[-1](self.arrangements[-1](inputs[-1]))
        for level in reversed(range(len(self.smoothings))):
            fused = self.fusions[level](self.arrangements[level](inputs[level]))
            deeper = F.interpolate(x, fused.shape[2:], mode="bilinear", align_corners=False)
            x = self.smoothings[level](fused + deeper)
        return self.cls_seg(x)
