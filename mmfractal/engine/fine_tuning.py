"""Keeping parts of a backbone as they are."""

from typing import Any

from mmengine.hooks import Hook
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


class FreezingHook(Hook):
    """Reads the config's ``freeze_backbone`` and ``freeze_norm_statistics``."""

    def before_train(self, runner: Any) -> None:
        backbone = getattr(runner.bare_model, "backbone", nn.Identity())
        self._frozen: list[nn.Module] = []
        if runner.cfg.get("freeze_backbone"):
            self._frozen = [backbone]
        elif runner.cfg.get("freeze_norm_statistics"):
            self._frozen = [layer for layer in backbone.modules() if isinstance(layer, _BatchNorm)]

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        for module in self._frozen:  # the loops call train() on the whole model
            if module.training:
                module.eval()
