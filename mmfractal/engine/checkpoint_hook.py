"""Decides when to save, and deletes an old checkpoint only once its successor is in place."""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine import hooks
from mmengine.dist import all_gather_object, is_main_process
from mmengine.runner import IterBasedTrainLoop

from mmfractal.checkpoints.integrity import check_finite
from mmfractal.errors import UserError, listing
from mmfractal.utils.files import remove_scratch

from .console import detail
from .divergence import way_on
from .run_files import best_name, write_pointer
from .scoring import score_names


class CheckpointHook(hooks.CheckpointHook):
    """MMEngine's options, on a local disk. Only files of this run are ever deleted."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.args:  # where MMEngine puts what it does not know
            raise UserError(f"CheckpointHook has no option {listing(self.args)}.")
        self._recent: list[str] = []
        self.best: dict[str, tuple[float, str]] = {}  # metric -> score and file name
        self._beaten: list[str] = []

    def before_train(self, runner: Any) -> None:
        if self.published_keys or self.backend_args or "://" in str(self.out_dir):
            raise UserError("CheckpointHook saves to a local folder, without published_keys.")
        work_dir = Path(runner.work_dir)
        self.out_dir: str = str(Path(self.out_dir) / work_dir.name if self.out_dir else work_dir)
        self.by_epoch: bool = self.by_epoch and not isinstance(
            runner.train_loop, IterBasedTrainLoop
        )
        is_named = self.save_best and "auto" not in self.key_indicators
        if is_named and runner.val_loop is not None and (names := score_names(runner)):
            self._require_among(names)

    def _require_among(self, names: Collection[str]) -> None:
        if unknown := [metric for metric in self.key_indicators if metric not in names]:
            raise UserError(f"save_best names {listing(unknown)}; there is {listing(names, 20)}.")

    def take_up(self, checkpoints: dict[Path, dict[str, Any]]) -> None:
        """Go on with these files of this run, which alone it may delete."""
        names = {path.name for path in checkpoints}
        self._recent = [name for name in self._recent if name in names]
        # A periodic checkpoint precedes its validation, so it cannot know the best score.
        for path, meta in checkpoints.items():
            if "best" in meta:
                metric, score = meta["best"]
                self._remember_best(metric, score, path.name)

    def may_write(self, runner: Any, name: str) -> bool:
        """Whether the rest of this run could save a checkpoint of that name."""
        steps = (runner.iter, runner.max_iters)
        periods = (runner.epoch, runner.max_epochs) if self.by_epoch else steps
        for template, (done, last) in ((self.filename_tmpl, periods), ("iter_{}.pth", steps)):
            for digits in re.findall(r"\d+", name):
                plain = template.format(int(digits))
                is_best = self.save_best and name.startswith("best_") and name.endswith(plain)
                if done < int(digits) <= last and (name == plain or is_best):
                    return True
        return False

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if runner._resume:
            self._recent = [Path(name).name for name in checkpoint["meta"].get("recent", [])]

    def after_step_limit(self, runner: Any) -> None:
        self._save(runner, f"iter_{runner.iter}.pth", {"epoch": runner.epoch, "iter": runner.iter})

    def _save_checkpoint_with_step(self, runner: Any, step: int, meta: dict[str, int]) -> None:
        self._save(runner, self.filename_tmpl.format(step), meta)

    def _save(self, runner: Any, name: str, position: dict[str, int]) -> None:
        _require_finite_weights(runner)
        recent = [*(other for other in self._recent if other != name), name]
        surplus = max(len(recent) - self.max_keep_ckpts, 0) if self.max_keep_ckpts > 0 else 0
        self._recent = recent[surplus:]
        self.last_ckpt = str(Path(self.out_dir) / name)
        runner.message_hub.update_info("last_ckpt", self.last_ckpt)
        if not is_main_process():
            return
        remove_scratch(Path(self.last_ckpt))  # a requeued job's is from another machine
        runner.save_checkpoint(
            self.out_dir,
            name,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta={**position, "recent": self._recent},
        )
        write_pointer(Path(runner.work_dir), Path(self.last_ckpt))
        detail(f"Saved {self.last_ckpt}")
        for old in recent[:surplus]:
            (Path(self.out_dir) / old).unlink(missing_ok=True)

    def _save_best_checkpoint(self, runner: Any, metrics: dict[str, float]) -> None:
        if not self.save_best:
            return
        if "auto" in self.key_indicators:
            self._init_rule(self.rules, list(metrics)[:1])
        self._require_among(metrics)
        _require_finite_weights(runner)
        for metric in self.key_indicators if is_main_process() else ():
            score, previous = float(metrics[metric]), self.best.get(metric)
            if score != score or (previous and not self.is_better_than[metric](score, previous[0])):
                continue
            name = best_name(metric, self._name_of_present(runner))
            meta = {"epoch": runner.epoch, "iter": runner.iter, "best": (metric, score)}
            runner.save_checkpoint(
                self.out_dir, name, save_optimizer=False, save_param_scheduler=False, meta=meta
            )
            self.best[metric] = (score, name)
            detail(f"Best {metric} so far, {score:.4f}: {Path(self.out_dir) / name}")
            if previous and previous[1] != name:
                self._beaten.append(previous[1])
        while self._beaten:
            (Path(self.out_dir) / self._beaten.pop()).unlink(missing_ok=True)

    def _name_of_present(self, runner: Any) -> str:
        if self.by_epoch and runner.iter == runner.epoch * len(runner.train_dataloader):
            return self.filename_tmpl.format(runner.epoch)
        return f"iter_{runner.iter}.pth"

    def _remember_best(self, metric: str, score: float, name: str) -> None:
        """A kill can leave two best files, of which the later is the better."""
        if self.save_best and "auto" in self.key_indicators:
            self._init_rule(self.rules, [metric])
        if self.save_best and metric in self.key_indicators:
            known = self.best.get(metric)
            if known is None or self.is_better_than[metric](score, known[0]):
                self.best[metric] = (score, name)
            if known:
                self._beaten.append(known[1] if self.best[metric] != known else name)


def _require_finite_weights(runner: Any) -> None:
    """A finite loss can have non-finite gradients. Each rank has statistics of its own."""
    is_finite = False
    with suppress(UserError):
        check_finite(runner.model.state_dict(), "The model")
        is_finite = True
    if not all(all_gather_object(is_finite)):
        raise UserError(
            f"The weights are no longer finite, so training stopped without saving them. "
            f"{way_on(runner)}"
        )
