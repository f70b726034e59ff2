"""Settings that were written for one run, and must follow the one that is started."""

from collections.abc import Mapping
from typing import Any

from mmengine.dist import get_world_size
from mmengine.logging import print_log

from mmfractal.errors import UserError
from mmfractal.utils.config_tree import backbone_source, starts_pretrained, type_name

#: By optimiser, the highest rate that suits pretrained weights, and what replaces a higher one.
_FINE_TUNING_RATES = {"Adam": (5e-4, 1e-4), "AdamW": (5e-4, 1e-4), "SGD": (0.05, 0.01)}
_SLOW_MOMENTUM = 0.01
#: The average then spans about the last tenth of the steps so far, or less.
_ANNEALED = {"ema_type": "MomentumAnnealingEMA", "gamma": 10}


def settle(config: Any, checkpoint: Mapping[str, Any]) -> int:
    """Edit the ``config`` of a training run. Returns the batches of each optimiser step.

    Those stay out of the config, which is then right for any number of processes.

    Args:
        checkpoint: the one that it resumes, if any. What that run chose is kept.
    """
    stored = checkpoint.get("config", {})
    _refuse_frozen_noise(config)
    batch = (config.train_dataloader.get("batch_size") or 1) * get_world_size()
    batches = _accumulation(config, batch, checkpoint.get("meta", {}).get("pace", {}))
    if not stored or any(hook.get("ema_type") for hook in _averagers(stored)):
        for hook in _averagers(config):
            # A fixed, slow average stays near the first weights for thousands of steps.
            if "ema_type" not in hook and hook.get("momentum", 0) < _SLOW_MOMENTUM:
                hook.update(_ANNEALED)
    if stored:
        _keep_groups(config.optim_wrapper, stored.get("optim_wrapper") or {})
    elif starts_pretrained(config) and not config.get("freeze_backbone"):
        _lower_backbone_rate(config, batch * batches)
    return batches


def _refuse_frozen_noise(config: Any) -> None:
    # The toolboxes also name weights as `pretrained`.
    is_named = any(
        part.get("pretrained") for part in (config.model, config.model.get("backbone") or {})
    )
    if config.get("freeze_backbone") and not (starts_pretrained(config) or is_named):
        raise UserError(
            "--freeze would keep the backbone at random weights. Give it weights with --backbone "
            "fractalmamba-tiny or --pretrained CHECKPOINT, or leave --freeze out."
        )


def _accumulation(config: Any, batch: int, pace: Mapping[str, Any]) -> int:
    scaling = config.get("auto_scale_lr") or {}
    if given := config.optim_wrapper.get("accumulative_counts"):
        return given
    if scaling.get("enable") or not scaling.get("accumulate"):
        return 1
    return max(round(pace.get("samples per step", scaling["base_batch_size"]) / batch), 1)


def _averagers(config: Any) -> list[dict[str, Any]]:
    hooks = config.get("custom_hooks") or ()
    return [hook for hook in hooks if isinstance(hook, dict) and type_name(hook) == "EMAHook"]


def _keep_groups(wrapper: Any, stored: Mapping[str, Any]) -> None:
    """The optimiser's state is stored by group, with each one's rate and decay."""
    if stored.get("paramwise_cfg") and stored.get("constructor") == wrapper.get("constructor"):
        wrapper["paramwise_cfg"] = stored["paramwise_cfg"]


def _lower_backbone_rate(config: Any, samples_per_step: int) -> None:
    wrapper, optimiser = config.optim_wrapper, config.optim_wrapper.get("optimizer") or {}
    rules, rate = wrapper.get("paramwise_cfg") or {}, optimiser.get("lr")
    keys = rules.get("custom_keys") or {}
    is_chosen = (
        wrapper.get("constructor")
        or config.get("inherited_lr", rate) != rate
        or any("backbone" in key and {"lr", "lr_mult"} & set(keys[key]) for key in keys)
    )
    if is_chosen or not (rate and config.model.get("backbone")):
        return
    scaling = config.get("auto_scale_lr") or {}
    if scaling.get("enable") and scaling.get("base_batch_size"):
        rate *= samples_per_step / scaling["base_batch_size"]
    highest, lowered = _FINE_TUNING_RATES.get(type_name(optimiser), (rate, rate))
    if rate <= highest:
        return
    keys = {**keys, "backbone": {**keys.get("backbone", {}), "lr_mult": lowered / rate}}
    wrapper["paramwise_cfg"] = {**rules, "custom_keys": keys, "separate_rules": True}
    print_log(
        f"The backbone starts from {config.get('load_from') or backbone_source(config)}, so it "
        f"learns at {lowered:g}, and the rest at {rate:g}. A rate that you set yourself, as "
        f"optim_wrapper.optimizer.lr, holds for all.",
        logger="current",
    )
