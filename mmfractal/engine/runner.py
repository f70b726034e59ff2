"""The runner that the configs name as ``runner_type='mmfractal.Runner'``."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import torch
from mmengine import runner
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import all_gather_object, is_distributed, master_only
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.registry import DATASETS
from torch import nn

from mmfractal import __version__
from mmfractal.checkpoints import load_weights, read_checkpoint, write_checkpoint
from mmfractal.checkpoints.format import latest_checkpoint, training_meta
from mmfractal.checkpoints.pretrained import load_toolbox_backbone
from mmfractal.checkpoints.weights import check_variant, check_weights
from mmfractal.compat import config_speed
from mmfractal.compat.device import is_on_cuda
from mmfractal.data.copies import trained_digests
from mmfractal.data.loading import quietly
from mmfractal.errors import UserError, build_errors, collecting_faults
from mmfractal.registry import RUNNERS, TASKS
from mmfractal.utils.files import refuse_to_replace

from . import (
    console,
    distributed,
    fair_scores,
    precision,
    preflight,
    replacements,
    run_settings,
    training_state,
    visualisers,
)
from .curves_hook import CurvesHook
from .fine_tuning import FreezingHook
from .folder_lock import on_first_rank
from .heads import load_fitting_heads, match_heads
from .preflight_hook import PreflightHook, SampleListHook
from .report_hook import ReportHook
from .review_hook import ReviewHook
from .schedule import fit_warm_up
from .scores_hook import ScoresHook
from .scoring import score_mixed_sizes_singly
from .step_loader import StepLoader
from .validation_hook import ValidationHook
from .work_dir_hook import WorkDirHook, dump_config

_runners_built = count()


@RUNNERS.register_module()
class Runner(runner.Runner):
    """MMEngine's runner. docs/openmmlab.md says what differs, and lists its own config keys."""

    _train_dataloader: Any
    _test_dataloader: Any
    #: The digests of the samples that the model has learnt, also in the run that it goes on from.
    trained_on: frozenset[int] = frozenset()
    batches_per_step: int | None = None
    #: The file from which the run can be repeated, once training has begun.
    resolved_config: Path | None = None

    @wraps(runner.Runner.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **options: Any) -> None:
        self._folder, self._is_built = WorkDirHook(), False
        self._curves = CurvesHook()
        with self._folder.guarding():
            super().__init__(*args, **options)
        self._is_built = True

    def train(self) -> nn.Module:
        with self._folder.guarding(), self._curves.even_if_stopped(self), console.logging_prints():
            return super().train()

    def test(self) -> dict[str, Any]:
        with precision.default_autocast_dtype(get_device()), console.logging_prints():
            return super().test()

    @master_only
    def dump_config(self) -> None:
        if self._is_built:  # MMEngine's own call comes before any check
            dump_config(self)

    @classmethod
    def from_cfg(cls, cfg: Any) -> "Runner":
        cfg = copy.deepcopy(cfg) if isinstance(cfg, Config) else Config(copy.deepcopy(cfg))
        console.simplify()  # of the logger that speaks until the run has its own
        config_speed.skip_reformatting(cfg)
        if cfg.get("resume") and not cfg.get("load_from"):
            latest = latest_checkpoint(cfg["work_dir"])
            cfg["load_from"] = latest and str(latest)
        checkpoint = read_checkpoint(cfg["load_from"]) if cfg.get("load_from") else {}
        cfg["hold_out_by"] = fair_scores.choose_hold_out(cfg, checkpoint)
        _join_group(cfg.get("launcher", "none"), cfg.get("env_cfg") or {})  # its size counts
        TASKS.of_config(cfg).complete(cfg)
        parts = (cfg.get(key) for key in ("model", "train_dataloader", "optim_wrapper"))
        batches = 1
        if all(isinstance(part, dict) for part in parts):
            batches = run_settings.settle(cfg, checkpoint if cfg.get("resume") else {})
        # Loggers and visualisers are global by name, and the default name changes once a second.
        if (earlier := next(_runners_built)) and not cfg.get("experiment_name"):
            cfg["experiment_name"] = f"{Path(cfg['work_dir']).name}_{earlier + 1}"
        built = super().from_cfg(cfg)
        built.batches_per_step = batches
        built.trained_on = frozenset() if cfg.get("allow_repeats") else trained_digests(checkpoint)
        return built

    @property
    def bare_model(self) -> nn.Module:
        wrapped = is_model_wrapper(self.model) or isinstance(self.model, BaseTTAModel)
        return self.model.module if wrapped else self.model

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        _join_group(self.launcher, env_cfg)
        super().setup_env(env_cfg)
        self._timestamp: str = self._folder.name_log_folder(self.work_dir, self.timestamp)

    def set_randomness(self, seed: int | None = None, **options: bool) -> None:
        """A resumed run takes its seed from the checkpoint, before any sampler is built."""
        path = self.cfg.get("load_from") if self.cfg.get("resume") else None
        meta: Any = read_checkpoint(path).get("meta", {}) if path else {}
        if len(set(all_gather_object((meta.get("run"), meta.get("iter"))))) > 1:
            raise UserError(
                f"The nodes see different checkpoints in {self.work_dir}. Put the work directory "
                f"on a shared disk, or copy it from the first node to the others."
            )
        #: Stays the same when the run is resumed.
        self.run_name: str = meta.get("run", self.timestamp)
        with build_errors("randomness"):
            super().set_randomness(meta.get("seed", seed), **options)

    def build_logger(self, *args: Any, **options: Any) -> Any:
        console.simplify(logger := super().build_logger(*args, **options))
        return logger

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "mmengine"))
        device = torch.cuda.get_device_name() if is_on_cuda() else get_device()
        console.detail(f"mmfractal {__version__}, {packages}.")
        self.logger.info(
            f"Running on {self.world_size} x {device}, with seed {self.seed}. The whole log is in "
            f"{self.log_dir}."
        )

    def build_visualizer(self, visualizer: Any = None) -> Any:
        if isinstance(visualizer, dict):
            visualizer = {**visualizer, "name": self.experiment_name}

        def start() -> None:
            with build_errors("visualizer", ImportError):
                visualisers.start_back_ends(built)

        with build_errors("visualizer", ImportError):
            built = super().build_visualizer(visualizer)
        on_first_rank(start)
        visualisers.draw_text_as_text(built)
        return built

    def build_model(self, model: Any) -> nn.Module:
        with build_errors("model"):
            built = super().build_model(model)
        if self.cfg.get("freeze_backbone"):  # before the wrapper and the optimiser see it
            built.get_submodule("backbone").requires_grad_(False)
        return built

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        if self.distributed and not is_on_cuda():
            return distributed.wrap_for_gloo(model, self.cfg.get("find_unused_parameters", False))
        return super().wrap_model(model_wrapper_cfg, model)

    def register_default_hooks(self, hooks: dict[str, Any] | None = None) -> None:
        own = {"preflight": PreflightHook(), "freezing": FreezingHook()}
        own |= {"work_dir": self._folder, "samples": SampleListHook()}
        own |= {"validation": ValidationHook(), "report": ReportHook()}
        own |= {"curves": self._curves, "review": ReviewHook(), "scores": ScoresHook()}
        merged = own | (hooks or {})
        if merged["review"] is None:
            del merged["review"]
        super().register_default_hooks(merged)

    def register_hook(self, hook: Any, priority: Any = None) -> None:
        with build_errors("hooks"):
            super().register_hook(replacements.replace_hook(hook), priority)

    @staticmethod
    def build_dataloader(dataloader: Any, seed: int | None = None, **options: bool) -> Any:
        if isinstance(dataloader, dict):
            dataloader = replacements.replace_loading(dataloader)
        with build_errors("data loader"):
            return runner.Runner.build_dataloader(dataloader, seed, **options)

    def build_train_loop(self, loop: Any) -> Any:
        if not isinstance(loop, dict):
            return loop
        loop_class, options = replacements.replace_train_loop(loop)
        by_rank = self._randomness_cfg.get("diff_rank_seed", False)
        given = self._with_dataset(self._train_dataloader, self._leave_out_scored)
        loader = self.build_dataloader(given, self.seed, diff_rank_seed=by_rank)
        preflight.check_not_empty(loader.dataset, "train")
        accumulation = self.cfg.get("optim_wrapper", {}).get("accumulative_counts", 1)
        steps = StepLoader(loader, self.seed, self.batches_per_step or accumulation)
        self.cfg.get("train_cfg", {}).pop("max_steps", None)  # it ends only this run
        if len(steps) == 0:
            raise UserError(f"{len(steps.dataset)} samples fill no batch. Lower the batch_size.")
        with build_errors("train_cfg"):
            return loop_class(self, steps, **options)

    def build_test_loop(self, loop: Any) -> Any:
        if isinstance(loop, dict):
            drop = partial(fair_scores.drop_trained, trained=self.trained_on)
            self._test_dataloader = self._with_dataset(self._test_dataloader, drop)
        return score_mixed_sizes_singly(super().build_test_loop(loop))

    def build_val_loop(self, loop: Any) -> Any:
        return score_mixed_sizes_singly(super().build_val_loop(loop))

    def _with_dataset(self, loader: Any, narrow: Callable[[Any], object]) -> Any:
        """The loader's config with its data set built and narrowed, before a sampler counts it."""
        if self.cfg.get("allow_repeats") or not _has_dataset_config(loader):
            return loader
        narrow(dataset := _build_dataset(loader))
        return {**loader, "dataset": {"type": lambda: dataset}}  # which survives a deep copy

    def _leave_out_scored(self, dataset: Any) -> None:
        scored = []
        if self._val_loop is not None and self.cfg.get("hold_out_by") == "groups":
            scored.append(self.val_loop.dataloader.dataset)
            test = self._test_dataloader
            if _has_dataset_config(test) and test != self._val_dataloader:
                with collecting_faults(), suppress(Exception), quietly():  # `test` will name them
                    scored.append(_build_dataset(test))
        self.trained_on |= fair_scores.drop_scored(dataset, scored)

    def build_evaluator(self, evaluator: Any) -> Any:
        with build_errors("evaluator"):
            built = super().build_evaluator(evaluator)
        distributed.gather_without_shared_disk(built)
        precision.widen_before_scoring(built)
        return built

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            optim_wrapper = replacements.replace_optim_wrapper(optim_wrapper)
        with build_errors("optim_wrapper"):
            return super().build_optim_wrapper(optim_wrapper)

    def build_param_scheduler(self, scheduler: Any) -> Any:
        if isinstance(scheduler, list) and all(isinstance(part, dict) for part in scheduler):
            scheduler = fit_warm_up(scheduler, self.max_epochs, self.max_iters)
        with build_errors("param_scheduler"):
            return super().build_param_scheduler(scheduler)

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: Any = None) -> None:
        """By the accumulated batch."""
        batch, scaling = self.train_dataloader.samples_per_step, auto_scale_lr or {}
        given = self.train_dataloader.accumulation
        intended = scaling.get("base_batch_size")
        if scaling.get("enable"):
            if not intended:
                raise UserError("--auto-scale-lr needs auto_scale_lr.base_batch_size.")
            for group in optim_wrapper.param_groups:
                group["lr"] *= batch / intended
            self.logger.info(f"The learning rate is scaled by {batch}/{intended}.")
        elif intended not in (None, batch):
            batches, rest = divmod(intended * given, batch)
            reach = "" if rest else f", or reach that batch with --accumulate {batches}"
            self.logger.warning(
                f"The learning rate was set for {intended} samples per step. Adapt it with "
                f"--auto-scale-lr{reach}."
            )

    def _init_model_weights(self) -> None:
        if not (self._resume and self._load_from):  # its pretrained file may be gone by now
            super()._init_model_weights()
            if path := self.cfg.get("backbone_weights"):
                backbone = self.bare_model.get_submodule("backbone")
                self.logger.info(load_toolbox_backbone(backbone, path))
            if path := self.cfg.get("head_weights"):
                load_fitting_heads(self, path)

    def load_checkpoint(self, filename: str, *args: Any, **options: Any) -> dict[str, Any]:
        """Strictly, except that training may start from a head for other classes."""
        checkpoint = read_checkpoint(filename)
        checkpoint.pop("ema_state_dict", None)  # the raw weights, which only resuming needs
        training = isinstance(self._train_loop, runner.BaseLoop)
        news = match_heads(self, checkpoint) if training else ""
        self._load(checkpoint, filename)
        self.logger.info(f"Loaded {filename}{news}")
        return checkpoint

    def resume(self, filename: str, *args: Any, **options: Any) -> None:
        checkpoint = read_checkpoint(filename)
        check_weights(self.bare_model, checkpoint["state_dict"], filename)
        training_state.check_resumable(self, checkpoint, filename)
        self._load(checkpoint, filename)
        training_state.restore_state(self, checkpoint, filename)
        self.logger.info(f"Resumed {filename} after step {self.iter}.")

    def _load(self, checkpoint: dict[str, Any], filename: str) -> None:
        model = self.bare_model
        check_weights(model, checkpoint["state_dict"], filename)
        check_variant(model, checkpoint, filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_weights(model, checkpoint["state_dict"], filename)
        self._has_loaded = True

    @master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: Any = None,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: dict[str, Any] | None = None,
        by_epoch: bool = True,
        backend_args: Any = None,
    ) -> None:
        position = {"epoch": self.epoch + by_epoch, "iter": self.iter + (not by_epoch)}
        checkpoint = training_state.collect_state(
            self, position | (meta or {}), save_optimizer, save_param_scheduler
        )
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        if not training_meta(path := Path(out_dir) / filename):  # put there during the run
            refuse_to_replace(path)
        write_checkpoint(checkpoint, path)


def _join_group(launcher: str, env_cfg: dict[str, Any]) -> None:
    if launcher != "none" and not is_distributed():
        distributed.join_group(launcher, is_on_cuda(), **env_cfg.get("dist_cfg", {}))


def _has_dataset_config(loader: Any) -> bool:
    return isinstance(loader, dict) and isinstance(loader.get("dataset"), dict)


def _build_dataset(loader: dict[str, Any]) -> Any:
    with build_errors("data loader"):
        dataset = DATASETS.build(replacements.replace_loading(loader)["dataset"])
        getattr(dataset, "full_init", lambda: None)()
    return dataset
