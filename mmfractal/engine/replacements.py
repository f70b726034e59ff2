"""Which of the toolboxes' parts the runner builds from this project's classes instead.

Configs keep the usual type names, so they can inherit the toolboxes' own bases.
"""

import copy
import inspect
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.registry import DefaultScope

from mmfractal.compat.device import is_on_cuda
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import dictionaries, type_name

from .checkpoint_hook import CheckpointHook
from .loops import EpochLoop, IterationLoop
from .optimisers import AutocastOptimWrapper, GroupingConstructor

_TRAIN_LOOPS = {"EpochBasedTrainLoop": EpochLoop, "IterBasedTrainLoop": IterationLoop}
_LOADING = {"LoadImageFromFile": "mmfractal.LoadImageFromFile"}


def replace_loading(loader: dict[str, Any]) -> dict[str, Any]:
    loader = copy.deepcopy(loader)
    scope = getattr(DefaultScope.get_current_instance(), "scope_name", "")
    tasks = [task for task in TASKS.every() if task.scope == scope]
    replacements = _LOADING | {old: new for task in tasks for old, new in task.loading.items()}
    for part in dictionaries(loader):
        if part.get("type") in replacements and not part.get("backend_args"):
            part.pop("backend_args", None)
            part["type"] = replacements[part["type"]]
    if not loader.get("num_workers"):  # PyTorch refuses these without workers
        loader.pop("persistent_workers", None)
        loader.pop("prefetch_factor", None)
    if not is_on_cuda():
        loader.pop("pin_memory", None)
    return loader


def replace_train_loop(loop: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The loop's class and options."""
    options = {key: value for key, value in loop.items() if key != "_scope_"}
    by_epoch = options.pop("by_epoch", True)
    name = options.pop("type", "EpochBasedTrainLoop" if by_epoch else "IterBasedTrainLoop")
    if name not in _TRAIN_LOOPS:
        raise UserError(f"mmfractal.Runner has no loop {name}. Set runner_type='Runner' for it.")
    return _TRAIN_LOOPS[name], options


def replace_optim_wrapper(wrapper: dict[str, Any]) -> dict[str, Any]:
    wrapper = {"constructor": GroupingConstructor, **wrapper}
    if wrapper.get("type") == "AmpOptimWrapper":
        wrapper["type"] = AutocastOptimWrapper
    elif wrapper.get("type") == "OptimWrapper":  # so that the type alone switches to float32
        wrapper = {k: v for k, v in wrapper.items() if k not in ("dtype", "loss_scale")}
    if "decay_mult" in str(wrapper.get("paramwise_cfg")):  # for which MMEngine wants a number
        wrapper["optimizer"] = _with_default_decay(wrapper["optimizer"])
    if wrapper.get("clip_grad") and get_device() == "mps":  # where PyTorch refuses foreach
        wrapper["clip_grad"] = {k: v for k, v in wrapper["clip_grad"].items() if k != "foreach"}
    return wrapper


def _with_default_decay(optimiser: dict[str, Any]) -> dict[str, Any]:
    kind = getattr(torch.optim, type_name(optimiser), None)
    decay = kind and inspect.signature(kind).parameters.get("weight_decay")
    return {"weight_decay": decay.default, **optimiser} if decay else optimiser


def replace_hook(hook: Any) -> Any:
    if isinstance(hook, dict) and hook.get("type") == "CheckpointHook":
        return {**hook, "type": CheckpointHook}
    return hook
