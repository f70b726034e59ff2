"""Tells the user how long a run will take, how far it is, and what came of it."""

import logging
import time
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, EpochBasedTrainLoop

from mmfractal.checkpoints.format import latest_checkpoint

from .checkpoint_hook import CheckpointHook
from .console import detail
from .scores_hook import plain_scores
from .trial import seconds_per_batch

#: A shorter run is over before its estimate would be of use.
_FEWEST_STEPS_TIMED = 10
#: Between lines of progress. Within these bounds, it is a tenth of the time so far.
_SHORTEST_SILENCE, _LONGEST_SILENCE = 10, 300
_UNITS = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


def duration(seconds: float) -> str:
    """In the largest unit of which it has about two."""
    for unit, length in _UNITS:
        if seconds >= 1.5 * length:
            return f"{round(seconds / length)} {unit}"
    return "a second"


class ReportHook(Hook):
    priority = "HIGH"  # so that the other hooks' last words follow the scores

    def __init__(self) -> None:
        self._losses: list[float] = []
        self._validation, self._scores = "", dict[str, float]()
        self._begun = self._spoken = time.monotonic()

    def before_first_step(self, runner: Any, batches: list[Any]) -> None:
        self._first, loader = runner.iter, runner.train_dataloader
        steps = _last_step(runner) - runner.iter
        line = f"Training takes {steps:,} step{'s' * (steps > 1)} of {loader.samples_per_step:,} "
        line += f"samples, in {len(batches)} batches a process" if batches[1:] else "samples"
        is_heard = runner.cfg.get("log_level", "INFO") in ("INFO", "DEBUG", logging.INFO)
        if is_heard and steps >= _FEWEST_STEPS_TIMED:
            try:
                each = loader.loading_seconds + len(batches) * seconds_per_batch(runner, batches[0])
            except Exception as error:  # the real step names any fault of its own
                detail(f"The trial step failed: {error!r}")
            else:
                line += f": about {duration(steps * each)}"
                line += " if nothing were compiled" * bool(runner.cfg.get("compile_backbone"))
                line += ", plus validation" * (runner.val_loop is not None)
        runner.logger.info(f"{line}.")
        self._begun = self._spoken = time.monotonic()

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._losses.append(float(outputs["loss"]))
        step, last = runner.iter + 1, _last_step(runner)
        if step < last and self._is_time_to_speak():
            left = (time.monotonic() - self._begun) * (last - step) / (step - self._first)
            runner.logger.info(f"{self._progress(runner, step)}, about {duration(left)} left.")

    def after_val_iter(self, runner: Any, batch_idx: int, **batch: Any) -> None:
        self._count(runner, batch_idx, runner.val_dataloader)

    def after_test_iter(self, runner: Any, batch_idx: int, **batch: Any) -> None:
        self._count(runner, batch_idx, runner.test_dataloader)

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        scores = self._scores = plain_scores(metrics)
        self._validation = f"on {len(runner.val_dataloader.dataset):,} samples: {_listed(scores)}."
        if not isinstance(runner._train_loop, BaseLoop):
            runner.logger.info(f"Validation {self._validation}")
            return
        self._validation = f"Validation after step {runner.iter:,}, {self._validation}"
        if runner.iter < _last_step(runner):
            chosen = [n for s in _savers(runner) if s.save_best for n in s.key_indicators]
            names = [name for name in chosen if name in scores] or list(scores)[:3]
            brief = _listed({name: scores[name] for name in names})
            runner.logger.info(f"{self._progress(runner, runner.iter)}; in validation, {brief}.")

    def after_test_epoch(self, runner: Any, metrics: Any = None) -> None:
        count = len(runner.test_dataloader.dataset)
        runner.logger.info(f"Test on {count:,} samples: {_listed(plain_scores(metrics))}.")

    def after_train(self, runner: Any) -> None:
        lines = [f"{self._progress(runner, runner.iter)}, after {duration(self._elapsed())}."]
        lines += [self._validation] if self._validation else []
        if latest := latest_checkpoint(runner.work_dir):
            rest = ", from which --resume goes on" * (runner.iter < runner.max_iters)
            lines.append(f"The checkpoint is {latest}{rest}.")
        for saver in _savers(runner):
            lines += [
                f"An earlier one had a better {metric}, {score:.4g}: {saver.out_dir}/{name}."
                for metric, (score, name) in saver.best.items()
                if score != self._scores.get(metric, score)
            ]
        for line in lines:
            runner.logger.info(line)

    def _progress(self, runner: Any, step: int) -> str:
        """With the mean loss since the last line."""
        line = f"Step {step:,} of {runner.max_iters:,}"
        if isinstance(runner.train_loop, EpochBasedTrainLoop):
            line += f", epoch {(step - 1) // len(runner.train_dataloader) + 1}"
        if self._losses:
            line += f": loss {fmean(self._losses):.4g}"
        self._losses, self._spoken = [], time.monotonic()
        return line

    def _count(self, runner: Any, index: int, loader: Any) -> None:
        if index == 0:
            self._spoken = time.monotonic()
        elif self._is_time_to_speak():
            runner.logger.info(f"Scored {index + 1:,} of {len(loader):,} batches.")
            self._spoken = time.monotonic()

    def _elapsed(self) -> float:
        return time.monotonic() - self._begun

    def _is_time_to_speak(self) -> bool:
        silence = min(max(self._elapsed() / 10, _SHORTEST_SILENCE), _LONGEST_SILENCE)
        return time.monotonic() - self._spoken >= silence


def _last_step(runner: Any) -> int:
    return min(runner.train_loop.max_steps or runner.max_iters, runner.max_iters)


def _savers(runner: Any) -> list[CheckpointHook]:
    return [hook for hook in runner.hooks if isinstance(hook, CheckpointHook)]


def _listed(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {score:.4g}" for name, score in scores.items()) or "no scores"
