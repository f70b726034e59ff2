"""Keeps a plot of the losses and scores in the log folder."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop

from .curves import PLOT, Curves

_SECONDS_BETWEEN_PLOTS = 60


class CurvesHook(Hook):
    """The curves travel in the checkpoints, so a resumed run plots them whole, in any folder."""

    def __init__(self) -> None:
        self._curves, self._drawn_at = Curves(), 0.0
        self._has_news = False

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if runner._resume:
            self._curves = Curves(checkpoint.get("curves"))

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if "optimizer" in checkpoint:  # no other can be resumed
            checkpoint["curves"] = self._curves.state()

    def before_train(self, runner: Any) -> None:
        self._drawn_at = time.monotonic()

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._add(runner, "train", runner.iter + 1, outputs)

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        if isinstance(runner._train_loop, BaseLoop):
            self._add(runner, "val", runner.iter, metrics)

    def after_train(self, runner: Any) -> None:
        self._finish(runner)

    @contextmanager
    def even_if_stopped(self, runner: Any) -> Iterator[None]:
        """A run that diverges or is interrupted needs its plot most."""
        try:
            yield
        except BaseException:
            with suppress(OSError):  # a full disk must not hide why the run stopped
                self._finish(runner)
            raise

    @master_only
    def _add(self, runner: Any, split: str, step: int, values: Any) -> None:
        self._curves.add(split, step, values or {})
        self._has_news = True
        if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_PLOTS:
            with suppress(OSError):  # no reason to lose the steps since the last checkpoint
                self._curves.save(Path(runner.log_dir))
            self._drawn_at = time.monotonic()

    def _finish(self, runner: Any) -> None:
        if self._has_news:
            self._has_news = False
            self._curves.save(Path(runner.log_dir))
            runner.logger.info(f"The losses and scores are plotted in {runner.log_dir}/{PLOT}.")
