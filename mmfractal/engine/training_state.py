"""Moves a runner's state to and from a checkpoint's plain data."""

from typing import Any

import torch
from mmengine.hooks import EMAHook

from mmfractal.checkpoints import to_plain
from mmfractal.checkpoints.weights import variant_of
from mmfractal.data.copies import TRAINED_ON
from mmfractal.errors import UserError, listing

_ANEW = "--cfg-options load_from=... in place of --resume"  # which would override it


def collect_state(
    runner: Any, meta: dict[str, Any], optimiser: bool, schedulers: bool
) -> dict[str, Any]:
    meta = {
        **meta,
        "seed": runner.seed,
        "run": runner.run_name,
        "pace": _pace(runner),
        "variant": variant_of(runner.bare_model),
        "dataset_meta": getattr(runner.train_dataloader.dataset, "metainfo", {}),
    }
    if runner.trained_on:
        meta[TRAINED_ON] = torch.tensor(sorted(runner.trained_on))
    checkpoint = {
        "meta": meta,
        "config": runner.cfg.to_dict(),
        "state_dict": runner.bare_model.state_dict(),
    }
    if optimiser:
        checkpoint["optimizer"] = runner.optim_wrapper.state_dict()
    if schedulers:
        checkpoint["param_schedulers"] = [s.state_dict() for s in runner.param_schedulers or []]
    return checkpoint


def _pace(runner: Any) -> dict[str, Any]:
    """What must stay the same for a step number to keep its meaning."""
    loader = runner.train_dataloader
    return {
        "samples per step": loader.samples_per_step,
        "training samples": len(loader.dataset),
        "steps per epoch": len(loader) if hasattr(runner.train_loop, "run_epoch") else None,
        "EMA": any(isinstance(hook, EMAHook) for hook in runner.hooks),
    }


def check_resumable(runner: Any, checkpoint: dict[str, Any], path: str) -> None:
    stored = checkpoint.get("meta", {}).get("pace")
    if stored is None or not {"optimizer", "param_schedulers"} <= checkpoint.keys():
        raise UserError(
            f"{path} holds weights but no training state. Resume from a periodic checkpoint, or "
            f"start a new run from these weights with {_ANEW}."
        )
    changes = [
        f"{name} {stored.get(name)} -> {value}"
        for name, value in _pace(runner).items()
        if stored.get(name) != value
    ]
    if changes:
        raise UserError(
            f"This run differs from the one that saved {path} ({listing(changes)}). With fewer "
            f"GPUs, --accumulate keeps the batch; {_ANEW} starts a new run."
        )
    before, now = (
        to_plain(config.get("optim_wrapper", {}).get("optimizer", {}))
        for config in (checkpoint.get("config", {}), runner.cfg)
    )
    if changed := [key for key in {**before, **now} if before.get(key) != now.get(key)]:
        raise UserError(
            f"A resumed run keeps the optimiser of {path}, but the config has another "
            f"{listing(changed)}. {_ANEW} starts a new run from its weights."
        )


def restore_state(runner: Any, checkpoint: dict[str, Any], path: str) -> None:
    """Everything but the weights."""
    loop, meta = runner.train_loop, checkpoint["meta"]
    loop._epoch, loop._iter = meta["epoch"], meta["iter"]
    try:
        runner.optim_wrapper.load_state_dict(checkpoint["optimizer"])
        pairs = list(
            zip(runner.param_schedulers or [], checkpoint["param_schedulers"], strict=True)
        )
    except ValueError as error:
        raise UserError(
            f"{path} was saved with another optimiser, schedule or frozen stages. Resume with the "
            f"config that it was trained with."
        ) from error
    for scheduler, state in pairs:
        if state["end"] != scheduler.end:
            runner.logger.warning(
                f"{type(scheduler).__name__} follows the checkpoint, where it ends at "
                f"{state['end']}, not the config's {scheduler.end}. For a new schedule, start "
                f"from these weights with {_ANEW}."
            )
        # Methods were saved as their repr, and the new scheduler has its own.
        scheduler.load_state_dict(
            {key: v for key, v in state.items() if not callable(getattr(scheduler, key, None))}
        )
