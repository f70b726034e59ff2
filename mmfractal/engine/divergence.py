"""Steps whose numbers are not finite: when to go on, and what to advise when not."""

from collections import deque
from typing import Any

import torch
from mmengine.dist import all_reduce

from mmfractal.checkpoints.format import latest_checkpoint
from mmfractal.errors import UserError

# A new scaler may itself skip 16 steps, on its way down from 65,536.
_MOST_BAD_STEPS, _WINDOW = 25, 100


class StepGuard:
    """Stops every rank at a non-finite loss, or with a loss scaler once bad steps persist."""

    def __init__(self, runner: Any) -> None:
        self._runner, self._recent = runner, deque[bool](maxlen=_WINDOW)
        self._scaler = _active_scaler(runner)
        buffers = runner.model.buffers() if self._scaler else ()
        self._buffers = [x for x in buffers if x.is_floating_point()]
        self._copies = [x.clone() for x in self._buffers]

    def before_step(self) -> None:
        if self._scaler:
            self._scaling = self._scaler.state_dict()
            _copy(self._copies, self._buffers)

    def after_step(self, loss: torch.Tensor) -> None:
        runner, total = self._runner, loss.clone()
        all_reduce(total)  # so that every rank stops, and none waits for another
        is_finite = bool(total.isfinite())
        if not is_finite:
            fault = f"The loss is {total.item()} at step {runner.iter + 1}"
            if not self._scaler:
                raise UserError(f"{fault}, so training stopped. {way_on(runner)}")
            runner.logger.warning(f"{fault}. Training goes on, unless this persists.")
            _copy(self._buffers, self._copies)  # BatchNorm's statistics would stay NaN for good
            # The scale is not to blame. Halved by one bad image in each epoch, it would reach 0.
            self._scaler.load_state_dict(self._scaling)
        self._recent.append(not is_finite or getattr(runner.optim_wrapper, "has_skipped", False))
        if sum(self._recent) >= _MOST_BAD_STEPS:
            raise UserError(
                f"The loss or its gradients were not finite in {sum(self._recent)} of the last "
                f"{len(self._recent)} steps, so training stopped at step {runner.iter + 1}. "
                f"{way_on(runner)}"
            )


def way_on(runner: Any) -> str:
    """What a user can do about a run that has diverged."""
    dtype = getattr(runner.optim_wrapper, "cast_dtype", None)
    remedies = ["check the data's values", "set optim_wrapper.clip_grad in the config"]
    if dtype is not None:
        remedies.append("use float32 (--cfg-options optim_wrapper.type=OptimWrapper, no --amp)")
    if dtype == torch.float16:
        remedies.append("use bfloat16 (--cfg-options optim_wrapper.dtype=bfloat16)")
    choices = ", or ".join(remedies)
    resumed = runner.cfg.get("resume") and runner.cfg.get("load_from")
    if checkpoint := latest_checkpoint(runner.work_dir) or resumed:
        return (
            f"--resume goes on from {checkpoint} and keeps the schedule. It repeats the same "
            f"batches, so first {choices}."
        )
    return f"There is no checkpoint yet. Before a new start, lower the learning rate, or {choices}."


def _active_scaler(runner: Any) -> Any:
    scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
    return scaler if scaler and scaler.is_enabled() else None


@torch.no_grad()
def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
