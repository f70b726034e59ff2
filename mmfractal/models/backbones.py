"""The plain PyTorch backbones, registered and with MMEngine's ``init_cfg``."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from mmengine.logging import print_log
from mmengine.model import BaseModule

from mmfractal import nn
from mmfractal.checkpoints.pretrained import load_pretrained, load_whole_backbone
from mmfractal.errors import UserError
from mmfractal.nn.backbone import PerStage
from mmfractal.registry import MODELS, model_class

InitCfg = dict[str, Any] | list[dict[str, Any]] | None


class StrictlyPretrained(BaseModule):
    """Loads ``Pretrained`` rules strictly, with the subclass's ``_load_pretrained``."""

    def _take_init_cfg(self, init_cfg: InitCfg) -> None:
        rules = [init_cfg] if isinstance(init_cfg, dict) else list(init_cfg or [])
        # MMEngine's own Pretrained rule unpickles freely, and skips whatever does not fit.
        self.init_cfg = [rule for rule in rules if rule.get("type") != "Pretrained"]
        self._pretrained = [rule for rule in rules if rule.get("type") == "Pretrained"]
        if not all(rule.get("checkpoint") for rule in self._pretrained):
            raise UserError("The backbone's init_cfg of type Pretrained names no checkpoint.")

    def init_weights(self) -> None:
        if self.is_init:
            return
        super().init_weights()
        for rule in self._pretrained:
            prefix = (rule.get("prefix") or "backbone").removesuffix(".") + "."
            print_log(self._load_pretrained(rule["checkpoint"], prefix), logger="current")


def _mixer_classes(mixer: Any) -> Any:
    if isinstance(mixer, list | tuple):
        return list(map(_mixer_classes, mixer))
    if not isinstance(mixer, dict):
        return mixer
    options = {key: value for key, value in mixer.items() if key not in ("type", "_scope_")}
    if (kind := model_class(mixer.get("type"))) is None:
        raise UserError(
            f"The mixer {mixer.get('type')!r} is in no registry. Decorate its class with "
            f"@MODELS.register_module(), and name its module in the config's custom_imports."
        )
    return partial(kind, **options)


@MODELS.register_module()
class FractalMamba(nn.FractalMamba, StrictlyPretrained):
    """``mmfractal.nn.FractalMamba``, which documents the other arguments, for the toolboxes.

    Args:
        init_cfg: ``dict(type="Pretrained", checkpoint=path)`` makes ``init_weights`` load the
            backbone of that checkpoint, or of the released weights of that name. Without it, the
            constructor's initialisation stays.
        mixer: also takes ``dict(type=NAME, ...)``, of a class in a registry of models.
    """

    def __init__(
        self,
        arch: str | Mapping[str, Any] = "tiny",
        in_channels: int = 3,
        out_indices: int | Sequence[int] = (3,),
        curve: PerStage[str] = "hilbert",
        fhsc: PerStage[str | None] = "hilbert",
        rope: PerStage[str | None] = "fractal",
        d_state: PerStage[int] = 6,
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        init_cfg: InitCfg = None,
        *,
        mlp_ratio: PerStage[float] = 4.0,
        mixer: Any = None,
    ) -> None:
        super().__init__(
            *(arch, in_channels, out_indices, curve, fhsc, rope, d_state),
            *(drop_path_rate, frozen_stages, with_cp),
            mlp_ratio=mlp_ratio,
            mixer=_mixer_classes(mixer),
        )
        self._take_init_cfg(init_cfg)

    def _load_pretrained(self, path: str, prefix: str) -> str:
        return load_pretrained(self, path, prefix)

    def get_layer_depth(self, param_name: str, prefix: str = "") -> tuple[int, int]:
        """A parameter's layer, and the number of layers, for MMPreTrain's layer-wise decay.

        The stem is layer 0, and each block is one more. A downsampling belongs to the block before
        it. The output norms, and whatever is not under ``prefix``, are the last layer.
        """
        depths = self.arch["depths"][: len(self.stages)]
        count = sum(depths) + 2
        match param_name.removeprefix(prefix).split(".") if param_name.startswith(prefix) else []:
            case ["stem", *_]:
                return 0, count
            case ["stages", stage, block, *_]:
                return sum(depths[: int(stage)]) + int(block) + 1, count
            case ["downsamples", stage, *_]:
                return sum(depths[: int(stage) + 1]), count
        return count - 1, count


@MODELS.register_module()
class Vim(nn.Vim, StrictlyPretrained):
    """``mmfractal.nn.Vim``, which documents the other arguments, with ``init_cfg``."""

    def __init__(
        self,
        embed_dims: int = 192,
        depth: int = 24,
        in_channels: int = 3,
        img_size: int = 224,
        patch_size: int = 16,
        curve: str = "raster",
        fhsc: str | None = None,
        rope: str | None = None,
        d_state: int = 16,
        drop_path_rate: float = 0.0,
        with_cp: bool = False,
        init_cfg: InitCfg = None,
    ) -> None:
        super().__init__(
            *(embed_dims, depth, in_channels, img_size, patch_size, curve, fhsc, rope, d_state),
            *(drop_path_rate, with_cp),
        )
        self._take_init_cfg(init_cfg)

    def _load_pretrained(self, path: str, prefix: str) -> str:
        return load_whole_backbone(self, path, prefix)
