"""MMEngine's training loops, in which one iteration is one optimiser step.

Schedules, EMA, logging and checkpoints then all count accumulated batches.
"""

import re
from contextlib import suppress
from functools import cached_property
from itertools import repeat
from typing import Any

import torch
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop
from mmengine.runner.base_loop import BaseLoop

from mmfractal.errors import UserError

from .divergence import StepGuard
from .seeding import seed_step


class _StepLimitReached(Exception):
    pass


class _Steps(BaseLoop):
    """``max_steps`` ends the run after that step, with a checkpoint and an unchanged schedule."""

    _iter: int
    _has_stepped = False

    def __init__(self, *args: Any, max_steps: int | None = None, **options: Any) -> None:
        super().__init__(*args, **options)
        self.max_steps = max_steps
        if self.val_interval < 1:
            raise UserError(
                "train_cfg.val_interval must be at least 1. --no-validate then skips validation."
            )

    def run(self) -> torch.nn.Module:
        if self.max_steps is not None and self._iter > self.max_steps:
            raise UserError(f"The run is at step {self._iter}. Raise --max-steps, or drop it.")
        if self._is_at_step_limit():  # resumed there, perhaps after a kill in the validation
            self.runner.call_hook("before_train")  # which repeats a validation that is due
        else:
            with suppress(_StepLimitReached):
                return super().run()
            self.runner.call_hook("after_step_limit")
            if self.runner.val_loop is not None:
                self.runner.val_loop.run()
        self.runner.call_hook("after_train")
        return self.runner.model

    def _is_at_step_limit(self) -> bool:
        return self._iter == self.max_steps and self._iter < self.max_iters

    def is_validation_due(self) -> bool:
        """Whether the loop validates after the step that was taken last."""
        if self._is_at_step_limit():
            return True
        self._decide_current_val_interval()
        done, last = self._progress()
        return done >= max(self.val_begin, 1) and (done % self.val_interval == 0 or done == last)

    def _progress(self) -> tuple[int, int]:
        """The periods that have just been completed, or 0 inside one, and their total."""
        return self._iter, self.max_iters

    def run_step(self, index: int, batches: list[Any]) -> None:
        runner, optimiser = self.runner, self.runner.optim_wrapper
        if not self._has_stepped:
            runner.call_hook("before_first_step", batches=batches)
            self._has_stepped = True
        seed_step(runner.seed, self._iter, runner.rank)
        runner.call_hook("before_train_iter", batch_idx=index, data_batch=batches[0])
        # The wrapper counts batches itself, and an epoch's last step may have fewer.
        optimiser._accumulative_counts = len(batches)
        optimiser._inner_count, optimiser._max_counts = 0, -1
        self._guard.before_step()
        try:
            logs = [runner.model.train_step(batch, optim_wrapper=optimiser) for batch in batches]
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise UserError(
                "This model's BatchNorm cannot train on a batch of one sample. Set a batch_size of "
                "at least 2; model.backbone.with_cp=True saves memory."
            ) from error
        except RuntimeError as error:
            if not re.search("out of memory|can't allocate memory", str(error)):
                raise
            raise UserError(
                f"A training step ran out of memory: {str(error).splitlines()[0]} Lower the "
                f"batch_size or the images' size, or set model.backbone.with_cp=True."
            ) from error
        outputs = _mean_of_logs(logs)
        self._guard.after_step(outputs["loss"])
        runner.call_hook(
            "after_train_iter", batch_idx=index, data_batch=batches[0], outputs=outputs
        )
        self._iter += 1
        if self._is_at_step_limit():
            raise _StepLimitReached

    @cached_property
    def _guard(self) -> StepGuard:
        """Made at the first step, since resuming may change the precision."""
        return StepGuard(self.runner)


def _mean_of_logs(logs: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    names = dict.fromkeys(name for log in logs for name in log)
    return {
        name: torch.stack([log[name].detach().float() for log in logs if name in log]).mean()
        for name in names
    }


class EpochLoop(_Steps, EpochBasedTrainLoop):
    """Can also resume in the middle of an epoch."""

    def _progress(self) -> tuple[int, int]:
        is_between_epochs = self._iter == self._epoch * len(self.dataloader)
        return self._epoch if is_between_epochs else 0, self.max_epochs

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        done = self._iter - self._epoch * len(self.dataloader)
        for index, batches in enumerate(self.dataloader.epoch(self._epoch, done), done):
            self.run_step(index, batches)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1


class IterationLoop(_Steps, IterBasedTrainLoop):
    def run(self) -> torch.nn.Module:
        # The base class draws and drops each batch before the resumed step: it gets blanks.
        self.dataloader_iterator = repeat(None)
        self._steps = self.dataloader.endless(self._iter)
        return super().run()

    def run_iter(self, data_batch: None) -> None:
        self.run_step(self._iter, next(self._steps))
