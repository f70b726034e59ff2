"""Any of timm's models, behind the interface of our own backbone."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import timm
import torch
import torch.nn.functional as F
from torch import Tensor

from mmfractal.checkpoints import load_weights, read_checkpoint
from mmfractal.checkpoints.timm_hub import load_timm_model
from mmfractal.errors import UserError, listing
from mmfractal.registry import MODELS
from mmfractal.utils.timm_names import TIMM_PREFIX, timm_settings

from .backbones import InitCfg, StrictlyPretrained

_FINEST_STRIDE = 4
# What the sides of an image may have to be multiples of, for windows or blocks of attention.
_MULTIPLES = (1, 4, 32, 64, 128, 256)
_FITTING = (
    "timm:convnext_atto.d2_in1k, timm:resnet18.a1_in1k, timm:mobilenetv3_small_100.lamb_in1k, "
    "fractalmamba-tiny, vmamba-tiny and each of our sizes"
)


@MODELS.register_module()
class TimmBackbone(StrictlyPretrained):
    """(b, C, H, W) -> a tuple of (b, C_i, H_i, W_i). Building one downloads nothing.

    Args:
        model_name: timm's, such as ``resnet18.a1_in1k``.
        out_indices: as ``FractalMamba``'s, so 0 to 3 stand for strides 4 to 32. ``None`` gives
            the one vector that the model's own classifier reads, as a (b, C, 1, 1) map.
        img_size: the (height, width) of that vector's images, for a model that takes one size.
        init_cfg: ``dict(type="Pretrained", checkpoint=...)``, with ``timm:<model_name>`` for its
            released weights, or with one of our checkpoints that has this backbone.
    """

    def __init__(
        self,
        model_name: str,
        in_channels: int = 3,
        out_indices: Sequence[int] | None = None,
        img_size: Sequence[int] | None = None,
        drop_path_rate: float = 0.0,
        with_cp: bool = False,
        init_cfg: InitCfg = None,
    ) -> None:
        super().__init__()
        self.model_name, self.in_channels, self.out_indices = model_name, in_channels, out_indices
        released = timm_settings(model_name)
        #: What its released weights expect of RGB values from 0 to 255.
        self.normalisation = {
            key: [round(255 * value, 3) for value in getattr(released, key)]
            for key in ("mean", "std")
        }
        self._options: dict[str, Any] = {"in_chans": in_channels}
        self._options |= {"drop_path_rate": drop_path_rate} if drop_path_rate else {}
        if out_indices is None:
            sized = {"img_size": tuple(img_size)} if img_size and released.fixed_input_size else {}
            self._options |= {"num_classes": 0, **sized}
        else:
            self._options |= _map_options(model_name, out_indices, released.fixed_input_size)
        self.model: Any = timm.create_model(model_name, **self._options)
        if out_indices is None:
            self.out_channels = (self.model.head_hidden_size,)
        else:
            self.out_channels = tuple(self.model.feature_info.channels())
        self._multiple = 1 if out_indices is None else self._needed_multiple()
        if with_cp:
            self.model.set_grad_checkpointing()
        self._take_init_cfg(init_cfg)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if images.shape[1] != self.in_channels:
            raise UserError(
                f"Expected images of shape (b, {self.in_channels}, H, W), got "
                f"{tuple(images.shape)}. The backbone's in_channels sets the number of bands."
            )
        height, width = images.shape[2:]
        if self._multiple > 1:
            images = F.pad(images, (0, -width % self._multiple, 0, -height % self._multiple))
        if not torch.compiler.is_compiling():  # convolutions are faster so
            images = images.contiguous(memory_format=torch.channels_last)
        maps = self._run(images)
        if self.out_indices is None:
            return (maps[..., None, None],)
        if getattr(self.model, "output_fmt", None) == "NHWC":
            maps = [level.permute(0, 3, 1, 2) for level in maps]
        if self._multiple > _FINEST_STRIDE:
            maps = [
                level[..., : -(-height // stride), : -(-width // stride)]
                for level, stride in zip(maps, self.model.feature_info.reduction(), strict=True)
            ]
        return tuple(level.contiguous() for level in maps)

    def _run(self, images: Tensor) -> Any:
        try:
            return self.model(images)
        except (AssertionError, RuntimeError) as error:
            size, own = images.shape[2:], timm_settings(self.model_name).input_size[1:]
            if size == own or "memory" in str(error) or torch.compiler.is_compiling():
                raise
            cause = str(error).partition("\n")[0] or "an assertion"
            raise UserError(
                f"{TIMM_PREFIX}{self.model_name} fails on images of {size[0]}x{size[1]} pixels "
                f"({cause}). It is made for {own[0]}x{own[1]}, which in a recipe's training is "
                f"--cfg-options recipe.size={own[0]}."
            ) from error

    def _needed_multiple(self) -> int:
        """timm does not record it, so the model is tried on odd multiples of each."""
        weight = next(self.model.parameters())
        if weight.is_meta:
            return 1
        self.model.eval()
        least = _FINEST_STRIDE if "strict_img_size" in self._options else 1
        for multiple in (multiple for multiple in _MULTIPLES if multiple >= least):
            side = multiple * (128 // multiple | 1)
            with suppress(AssertionError, RuntimeError), torch.no_grad():
                self.model(weight.new_zeros(1, self.in_channels, side, side + 2 * multiple))
                self.model.train()
                return multiple
        raise UserError(
            f"This model needs maps of images of any size, but {TIMM_PREFIX}{self.model_name} "
            f"takes only some. {_FITTING} fit."
        )

    def _load_pretrained(self, path: str, prefix: str) -> str:
        if path.startswith(TIMM_PREFIX):
            load_weights(self.model, load_timm_model(path, **self._options).state_dict(), path)
            return f"Backbone: loaded {path}."
        # For feature maps timm drops the last layers, and renames stages.0 to stages_0.
        stored = {k.replace(".", "_"): v for k, v in read_checkpoint(path)["state_dict"].items()}
        own = self.state_dict()
        names = {name: f"{prefix}{name}".replace(".", "_") for name in own}
        weights = {name: stored[key] for name, key in names.items() if key in stored}
        stems: Any = self.model.pretrained_cfg.get("first_conv") or ()
        for stem in [stems] if isinstance(stems, str) else stems:
            for name in weights:
                is_stem = name.replace(".", "_") == f"model.{stem}.weight".replace(".", "_")
                if is_stem and weights[name].shape[1] == 3 != self.in_channels:
                    weights[name] = timm.models.adapt_input_conv(self.in_channels, weights[name])
        load_weights(self, weights, path)
        return f"Backbone: loaded {path}."


def _map_options(name: str, levels: Sequence[int], has_one_size: bool) -> dict[str, Any]:
    """The options of ``create_model`` that give maps at those levels, of an image of any size."""
    wanted = [_FINEST_STRIDE * 2**level for level in levels]
    needs = f"This model needs maps at strides {listing(wanted)}, of images of any size"
    options = {"features_only": True} | ({"strict_img_size": False} if has_one_size else {})
    try:
        with torch.device("meta"):
            every: Any = timm.create_model(name, **options).feature_info
    except (RuntimeError, TypeError, AssertionError) as error:
        cause = "takes one size" if has_one_size else f"gives none ({error})"
        raise UserError(f"{needs}, but {TIMM_PREFIX}{name} {cause}. {_FITTING} fit.") from error
    places = {level["reduction"]: place for place, level in enumerate(every.info)}
    if not places.keys() >= set(wanted):
        raise UserError(
            f"{needs}, but those of {TIMM_PREFIX}{name} are at {listing(places)}. {_FITTING} fit."
        )
    return options | {"out_indices": tuple(places[stride] for stride in wanted)}
