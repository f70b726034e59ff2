"""The plain PyTorch backbones, registered and with MMEngine's ``init_cfg``."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.logging import print_log
from mmengine.model import BaseModule

from mmfractal import nn
from mmfractal.checkpoints.pretrained import load_pretrained
from mmfractal.errors import UserError
from mmfractal.registry import MODELS


@MODELS.register_module()
class FractalMamba(nn.FractalMamba, BaseModule):
    """``mmfractal.nn.FractalMamba``, which documents the other arguments, for the toolboxes.

    Args:
        init_cfg: ``dict(type="Pretrained", checkpoint=path)`` makes ``init_weights`` load the
            backbone of that checkpoint. Without it, the constructor's initialisation stays.
    """

    def __init__(
        self,
        arch: str | Mapping[str, Any] = "tiny",
        in_channels: int = 3,
        out_indices: int | Sequence[int] = (3,),
        curve: str = "hilbert",
        fhsc: str | None = "hilbert",
        rope: str | None = "fractal",
        d_state: int = 6,
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        init_cfg: dict[str, Any] | list[dict[str, Any]] | None = None,
    ) -> None:
        super().__init__(
            *(arch, in_channels, out_indices, curve, fhsc, rope, d_state),
            *(drop_path_rate, frozen_stages, with_cp),
        )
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
            print_log(load_pretrained(self, rule["checkpoint"], prefix), logger="current")
