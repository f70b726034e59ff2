"""PGNet for high-resolution salient objects, with FractalMamba++ or Swin as its global branch."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.structures import PixelData
from mmseg.models import BaseSegmentor, SwinTransformer
from mmseg.registry import MODELS as SEGMENTATION_MODELS
from torch import Tensor

from mmfractal.checkpoints import timm_hub  # noqa: F401  (lets the CNN start from timm:<name>)
from mmfractal.errors import UserError
from mmfractal.nn import FractalMamba
from mmfractal.registry import MODELS
from mmfractal.tasks.batch_sizes import resize_for_step

from .decoder import Decoded, PGNetDecoder, resize
from .losses import attention_guided_loss, structure_loss

_AUXILIARY_WEIGHT = 0.125


def _fractal_taps(backbone: FractalMamba, images: Tensor) -> list[Tensor]:
    *streams, last = backbone.streams(images, with_inputs=True)
    return [tap.permute(0, 3, 1, 2) for tap in (*streams[::2], backbone.out_norms["2"](last))]


def _swin_taps(backbone: Any, images: Tensor) -> list[Tensor]:
    taps = [backbone.patch_embed(images)]
    for stage in backbone.stages:
        taps.append(stage(*taps[-1])[:2])
    taps[-1] = backbone.norm2(taps[-1][0]), taps[-1][1]
    return [tokens.transpose(1, 2).unflatten(2, grid) for tokens, grid in taps]


@MODELS.register_module()
class PGNet(BaseSegmentor):
    """(b, 3, H, W) -> one saliency logit per pixel.

    Args:
        backbone: ``FractalMamba`` or MMSegmentation's ``SwinTransformer``, with three stages and
            ``out_indices=(2,)``. It is tapped at its embedding, after each of its two
            downsamplings, and at its end.
        cnn: a ResNet with four stages, which sees the whole resolution.
        backbone_size: the side of the copy that the backbone sees.
        channels: the decoder's width, a multiple of 8.
        train_sizes: each training batch is resized to one of these sides.
    """

    def __init__(
        self,
        backbone: dict[str, Any],
        cnn: dict[str, Any],
        backbone_size: int = 224,
        channels: int = 64,
        train_sizes: Sequence[int] = (),
        data_preprocessor: dict[str, Any] | None = None,
        init_cfg: Any = None,
    ) -> None:
        super().__init__(data_preprocessor, init_cfg)
        self.backbone, self.cnn = map(SEGMENTATION_MODELS.build, (backbone, cnn))
        is_known = isinstance(self.backbone, FractalMamba | SwinTransformer)
        if (
            not is_known
            or len(self.backbone.stages) != 3
            or tuple(self.backbone.out_indices) != (2,)
        ):
            raise UserError(
                "PGNet needs FractalMamba or Swin, of three stages and out_indices=(2,)."
            )
        if channels % 8:
            raise UserError(f"PGNet's channels must be a multiple of its 8 heads, got {channels}.")
        self.backbone_size, self.train_sizes = backbone_size, tuple(train_sizes)
        is_fractal = isinstance(self.backbone, FractalMamba)
        self._taps: Any = _fractal_taps if is_fractal else _swin_taps
        last = self.backbone.out_channels[0] if is_fractal else self.backbone.num_features[2]
        local = [self.cnn.feat_dim // 2**halvings for halvings in (3, 2, 1, 0)]
        self.decoder = PGNetDecoder(local, (last // 4, last // 2, last, last), channels)

    def extract_feat(self, inputs: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        small = F.interpolate(inputs, self.backbone_size, mode="bilinear", antialias=True)
        return self.cnn(inputs), self._taps(self.backbone, small)

    def _decode(self, inputs: Tensor) -> Decoded:
        return self.decoder(*self.extract_feat(inputs))

    def _forward(self, inputs: Tensor, data_samples: Any = None) -> Tensor:
        return resize(self._decode(inputs).saliency, inputs.shape[2:])

    encode_decode = _forward

    def loss(self, inputs: Tensor, data_samples: Sequence[Any]) -> dict[str, Tensor]:
        masks = torch.stack([sample.gt_sem_seg.data == 1 for sample in data_samples]).float()
        saliency, auxiliary, affinity = self._decode(
            resize_for_step(inputs, self.train_sizes) if self.train_sizes else inputs
        )
        assert affinity is not None, "the losses need the model in training mode"
        small = F.interpolate(masks, auxiliary[0].shape[2:], mode="area")
        branches = torch.stack([structure_loss(logits, small) for logits in auxiliary])
        return {
            "loss_saliency": structure_loss(resize(saliency, masks.shape[2:]), masks),
            "loss_branches": _AUXILIARY_WEIGHT * branches.sum(),
            "loss_attention": attention_guided_loss(affinity, small, auxiliary),
        }

    def predict(self, inputs: Tensor, data_samples: Sequence[Any]) -> Sequence[Any]:
        """Sets ``seg_logits`` and ``pred_sem_seg``, (1, H, W) at each image's own size."""
        for sample, logits in zip(data_samples, self._forward(inputs), strict=True):
            logits = F.interpolate(logits[None].float(), sample.ori_shape, mode="bilinear")[0]
            sample.seg_logits = PixelData(data=logits)
            sample.pred_sem_seg = PixelData(data=(logits >= 0).long())
        return data_samples
