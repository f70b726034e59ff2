"""Which patches a self-supervised transformer attends to."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfractal.checkpoints.timm_hub import load_timm_model
from mmfractal.errors import UserError
from mmfractal.utils.timm_names import TIMM_PREFIX

_SIDE = 224
_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class AttentionMap:
    """The last block's attention from the class token, in one head.

    Args:
        name: ``timm:<name>`` of a vision transformer, or a model's name for transformers.
    """

    def __init__(self, name: str, head: int, normalised: bool, device: str | torch.device) -> None:
        self.head, self.normalised, self.is_timm = head, normalised, name.startswith(TIMM_PREFIX)
        self.model = (load_timm_model(name) if self.is_timm else _load_transformers(name)).eval()
        self.model.to(device)
        try:
            self(torch.zeros(1, 3, _SIDE, _SIDE, device=device))
        except (AttributeError, IndexError, TypeError) as error:
            raise UserError(
                f"{name} is no vision transformer with a head {head}: {error}"
            ) from error

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """(b, 3, H, W) from 0 to 1 -> (b, rows, columns)."""
        if self.normalised:
            images = (images - _MEAN.to(images)) / _DEVIATION.to(images)
        side = self.model.patch_embed.img_size if self.is_timm else _SIDE
        images = F.interpolate(images, side, mode="bilinear", antialias=True)
        attention = self._attention(images)[:, self.head, 0]
        rows = math.isqrt(attention.shape[1] - 1)  # the patches follow a few special tokens
        return attention[:, -rows * rows :].unflatten(1, (rows, rows))

    def _attention(self, images: Tensor) -> Tensor:
        if not self.is_timm:
            return self.model(pixel_values=images, output_attentions=True).attentions[-1]
        layer, seen = self.model.blocks[-1].attn, []
        layer.fused_attn = False
        with layer.attn_drop.register_forward_hook(lambda *call: seen.append(call[2])):
            self.model(images)
        return seen[0]


def _load_transformers(name: str) -> Any:
    try:
        from transformers import AutoModel
    except ImportError as error:
        raise UserError(f"The saliency model {name} needs: pip install transformers.") from error
    try:
        return AutoModel.from_pretrained(name, attn_implementation="eager")
    except Exception as error:  # an unknown name, or any failure of the download
        raise UserError(f"Cannot load {name}: {str(error).splitlines()[0]}") from error


def foreground(attention: Tensor, mass: float, size: tuple[int, ...]) -> Tensor:
    """bool (b, 1, *size): the fewest, most attended patches that hold ``mass`` of the attention."""
    shares, order = attention.flatten(1).double().sort(stable=True)
    running = shares.cumsum(1)
    chosen = torch.zeros_like(shares).scatter_(
        1, order, (running / running[:, -1:] > 1 - mass).double()
    )
    return F.interpolate(chosen.view_as(attention)[:, None], size, mode="nearest-exact") > 0
