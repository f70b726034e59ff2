"""Mixed precision on any device, and parameter groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.logging import print_log
from mmengine.optim import AmpOptimWrapper, DefaultOptimWrapperConstructor, OptimWrapper
from mmengine.registry import OPTIMIZERS
from torch import nn

from mmfractal.compat import weight_decay  # noqa: F401
from mmfractal.data.loading import quietly
from mmfractal.errors import UserError
from mmfractal.utils.devices import warn_of_slow_autocast

from .console import detail
from .precision import autocast_dtype

_FOR_FLOAT32 = "pass --cfg-options optim_wrapper.type=OptimWrapper and leave out --amp"
_SETTINGS = (("lr", "lr_mult"), ("weight_decay", "decay_mult"))


class AutocastOptimWrapper(AmpOptimWrapper):
    """``AmpOptimWrapper`` without its need for a GPU.

    The default ``dtype`` is that of ``autocast_dtype``. Only float16 scales the loss.
    """

    #: Whether the scaler found the last step's gradients non-finite, and left the weights alone.
    has_skipped = False

    def __init__(
        self, loss_scale: str | float | dict = "dynamic", dtype: Any = None, **options: Any
    ) -> None:
        OptimWrapper.__init__(self, **options)
        self._device = get_device()
        self._follows_checkpoint = not dtype and self._device != "cpu"
        dtype = dtype or autocast_dtype(self._device)
        if isinstance(dtype, str) and dtype not in ("float16", "bfloat16"):
            raise UserError(f"optim_wrapper.dtype is float16 or bfloat16, not {dtype!r}.")
        self.cast_dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        warn_of_slow_autocast(self._device, _FOR_FLOAT32)
        self._scale_update_param = None
        self._fixed_scale: float | None = None
        scaling = loss_scale if isinstance(loss_scale, dict) else {}
        if isinstance(loss_scale, int | float):
            self._fixed_scale = float(loss_scale)
            scaling = {"init_scale": float(loss_scale)}
        scaling = {"enabled": self.cast_dtype == torch.float16, **scaling}
        self.loss_scaler = torch.amp.GradScaler(self._device, **scaling)
        print_log(f"Mixed precision uses {self.cast_dtype}.", "current")

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with OptimWrapper.optim_context(self, model), torch.autocast(self._device, self.cast_dtype):
            yield

    def step(self, **options: Any) -> None:
        scale = self.loss_scaler.get_scale()
        super().step(**options)
        # A scaler tells of a skipped step only by backing off, so a fixed scale is put back after.
        self.has_skipped = self.loss_scaler.get_scale() < scale
        if self._fixed_scale is not None:
            self.loss_scaler.update(self._fixed_scale)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not state_dict.get("loss_scaler"):  # saved without scaling
            state_dict.pop("loss_scaler", None)
        elif self._follows_checkpoint and not self.loss_scaler.is_enabled():
            self.cast_dtype, self.loss_scaler = torch.float16, torch.amp.GradScaler(self._device)
            print_log(
                "This run keeps the float16 of its checkpoint. To change that, pass "
                "--cfg-options optim_wrapper.dtype=bfloat16.",
                "current",
            )
        super().load_state_dict(state_dict)


class GroupingConstructor(DefaultOptimWrapperConstructor):
    """Joins MMEngine's one group, and log line, per parameter into one per distinct setting.

    PyTorch's multi-tensor optimisers launch their kernels once per group.

    In MMEngine, a custom key that matches switches off every other rule. With
    ``paramwise_cfg.separate_rules``, a rule on the rate leaves the decay to the other rules, and
    the other way round.
    """

    def __call__(self, model: nn.Module) -> OptimWrapper:
        name = self.optimizer_cfg.get("type")
        with OPTIMIZERS.switch_scope_and_registry(None) as registry:
            if isinstance(name, str) and registry.get(name) is None:
                raise UserError(
                    f"There is no optimizer {name}. Check optim_wrapper.optimizer.type."
                )
        wrapper = super().__call__(model)
        defaults = wrapper.optimizer.defaults
        for group in wrapper.optimizer.param_groups if wrapper.base_param_settings else ():
            own = {k: v for k, v in group.items() if k != "params" and v != defaults.get(k)}
            detail(f"Optimiser: {len(group['params'])} tensors with {own or 'the defaults'}.")
        return wrapper

    def add_params(
        self, params: list[dict], module: nn.Module, prefix: str = "", **options: Any
    ) -> None:
        if prefix:
            return super().add_params(params, module, prefix, **options)
        single = self._each_alone(module)
        for setting, factor in _SETTINGS if self.paramwise_cfg.get("separate_rules") else ():
            for group, ruled in zip(single, self._each_alone(module, setting, factor), strict=True):
                group.pop(setting, None)
                group.update({setting: ruled[setting]} if setting in ruled else {})
        defaults = {"lr": self.base_lr, "weight_decay": self.base_wd}
        groups: dict[str, dict] = {}
        for group in single:
            tensors = group.pop("params")
            own = {
                k: v for k, v in group.items() if not k.endswith("_mult") and v != defaults.get(k)
            }
            groups.setdefault(repr(sorted(own.items())), {"params": [], **own})["params"] += tensors
        params += groups.values()

    def _each_alone(self, module: nn.Module, *settings: str) -> list[dict]:
        """MMEngine's groups. Given ``settings``, only the custom keys that hold one count."""
        rules: dict[str, Any] = self.paramwise_cfg
        keys = rules.get("custom_keys", {}).items()
        kept = {key: rule for key, rule in keys if not settings or set(settings) & set(rule)}
        single: list[dict] = []
        self.paramwise_cfg: dict[str, Any] = {**rules, "custom_keys": kept}
        try:
            with quietly():
                super().add_params(single, module)
        finally:
            self.paramwise_cfg = rules
        return single
