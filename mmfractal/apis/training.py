"""Training and evaluating from a config."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import MODELS, RUNNERS

from mmfractal.checkpoints import read_checkpoint
from mmfractal.checkpoints.format import existing_checkpoint, latest_checkpoint
from mmfractal.compat.device import running_on
from mmfractal.engine import Runner
from mmfractal.engine.run_files import current_path
from mmfractal.errors import UserError
from mmfractal.models.backbones import StrictlyPretrained
from mmfractal.nn import prepared_weights
from mmfractal.registry import TASKS, model_class
from mmfractal.tasks import recipes
from mmfractal.tasks.backbones import brings_weights
from mmfractal.tasks.views import add_views
from mmfractal.utils.config_tree import backbone_source, split_datasets
from mmfractal.utils.devices import warn_of_slow_autocast
from mmfractal.utils.timm_names import TIMM_PREFIX
from mmfractal.utils.trackers import add_trackers

from .drawn_test import run_drawn_test
from .recipes import follow_checkpoint

_TRAINING_KEYS = ("train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler")
_VALIDATION_KEYS = ("val_dataloader", "val_cfg", "val_evaluator")


def train(
    config: Config,
    *,
    resume: bool | str | Path = False,
    pretrained: str | Path | None = None,
    amp: bool = False,
    auto_scale_lr: bool = False,
    accumulate: int | None = None,
    max_steps: int | None = None,
    validate: bool = True,
    compile_backbone: bool = False,
    freeze: bool = False,
    log: Sequence[str] = (),
    device: str | None = None,
) -> Runner:
    """Run the training that ``config`` describes. The options are those of ``mmfractal train``."""
    config = copy.deepcopy(config)
    _require(config, "train", "train_dataloader", "train_cfg", "optim_wrapper")
    resume = resume or bool(config.get("resume") and not config.get("load_from"))
    if resume:
        given = None if resume is True else existing_checkpoint(resume)
        source = given or latest_checkpoint(config.work_dir)
        # A job that always passes --resume must, the first time, start as its config says.
        config.resume = bool(source) or not config.get("load_from")
        config.load_from = str(source) if source else config.get("load_from")
        if not source:  # killed before its first checkpoint, but after moving an earlier run aside
            pretrained = pretrained and current_path(pretrained, config.work_dir)
            if config.load_from:
                config.load_from = str(current_path(config.load_from, config.work_dir))
    if freeze:
        _require(config.model, "freeze the backbone", "backbone")
        config.freeze_backbone = True
    _choose_weights(config, pretrained)
    if amp:
        config.optim_wrapper.type = "AmpOptimWrapper"
    if auto_scale_lr:
        config.merge_from_dict({"auto_scale_lr.enable": True})
    if accumulate:
        config.optim_wrapper.accumulative_counts = accumulate
    if max_steps:
        config.train_cfg.max_steps = max_steps
    elif config.get("resume") and config.get("load_from") and config.train_cfg.get("max_steps"):
        # Release 0.2.0 wrote the flag into the run's config and its checkpoints.
        stopped = read_checkpoint(config.load_from).get("config", {}).get("train_cfg", {})
        if stopped.get("max_steps") == config.train_cfg.max_steps:
            del config.train_cfg["max_steps"]
    if compile_backbone:
        config.compile_backbone = True
    add_trackers(config, [log] if isinstance(log, str) else log)
    if not validate:
        _clear(config, *_VALIDATION_KEYS)
    with running_on(device):
        runner = _build_runner(config)
        runner.train()
    return runner


def _choose_weights(config: Config, pretrained: str | Path | None) -> None:
    whole, is_resumed = config.get("load_from"), bool(config.get("resume"))
    if whole:
        existing_checkpoint(whole)
        if pretrained and not is_resumed:
            raise UserError(
                f"The config's load_from ({whole}) would overwrite --pretrained. Drop one."
            )
        follow_checkpoint(config, whole, is_resumed)
        named = config.get("backbone_name") or backbone_source(config)
        if brings_weights(str(named)) and not is_resumed:  # downloaded only to be overwritten
            config.model.backbone.init_cfg = None
        return
    if str(pretrained).startswith(TIMM_PREFIX):
        raise UserError(f"timm's weights come with their backbone: --backbone {pretrained}")
    source = pretrained or (recipes.is_open(config) and recipes.starting_checkpoint(config))
    if source and (recipes.is_open(config) or config.get("recipe")):  # also a resolved one
        follow_checkpoint(config, source, is_same_model=False)
        config.head_weights = str(existing_checkpoint(source))
    if pretrained:
        _start_from(config, str(existing_checkpoint(pretrained)))


def _start_from(config: Config, checkpoint: str) -> None:
    if not config.model.get("backbone"):
        raise UserError("--pretrained needs a model with a backbone.")
    config.pop("backbone_weights", None)
    kind = model_class(config.model.backbone.get("type"))
    if not (isinstance(kind, type) and issubclass(kind, StrictlyPretrained)):
        # The toolboxes' own loading skips whatever does not fit.
        config.model.backbone.init_cfg, config.backbone_weights = None, checkpoint
        return
    config.model.backbone.init_cfg = {
        "type": "Pretrained",
        "checkpoint": checkpoint,
        "prefix": "backbone.",
    }


def evaluate(
    config: Config,
    checkpoint: str | Path,
    *,
    amp: bool = False,
    tta: bool = False,
    show_dir: str | Path | None = None,
    device: str | None = None,
    precision: str = "float32",
) -> dict[str, Any]:
    """The metrics of ``checkpoint`` on the config's test split, on every rank.

    ``precision`` is that of ``prepared_weights``.
    """
    if precision != "float32":
        if amp:
            raise UserError(f"Choose either --amp or --precision {precision}.")
        config = copy.deepcopy(config)
        config.compile_backbone = False  # which `train --compile` leaves in its run's config
    with running_on(device), ExitStack() as stack:

        def build(stage: Path | None = None) -> Runner:
            runner = build_tester(config, checkpoint, amp=amp, tta=tta, show_dir=stage)
            stack.enter_context(prepared_weights(runner.model, precision))
            runner.message_hub.update_info("precision", precision)  # for the model card
            return runner

        return run_drawn_test(build, show_dir) if show_dir else build().test()


def build_tester(
    config: Config,
    checkpoint: str | Path,
    *,
    amp: bool = False,
    tta: bool = False,
    show_dir: str | Path | None = None,
) -> Runner:
    """The runner of ``evaluate``. It loads the weights at its first ``test`` only."""
    config = copy.deepcopy(config)
    _require(config, "test", "test_dataloader", "test_cfg", "test_evaluator")
    _clear(config, *_TRAINING_KEYS, *_VALIDATION_KEYS)
    config.load_from, config.resume = str(existing_checkpoint(checkpoint)), False
    follow_checkpoint(config, config.load_from, is_same_model=True)
    # A checkpoint's state_dict already holds the averaged weights.
    hooks = config.get("custom_hooks") or []
    config.custom_hooks = [hook for hook in hooks if not str(hook["type"]).endswith("EMAHook")]
    if amp:
        config.test_cfg.fp16 = True
        warn_of_slow_autocast(get_device())
    is_recipe = recipes.is_open(config) or config.get("recipe")
    has_own_views = config.get("tta_pipeline") or not is_recipe
    if tta and has_own_views:
        _require(config, "test with --tta", "tta_model", "tta_pipeline")
        for dataset in split_datasets(config, "test"):
            dataset["pipeline"] = config.tta_pipeline
    if show_dir:
        TASKS.of_config(config).draw_test_results(config, Path(show_dir).resolve())
    runner = _build_runner(config)
    if tta and has_own_views:
        runner.model = MODELS.build({**config.tta_model, "module": runner.bare_model})
    elif tta:
        add_views(runner)
    return runner


def _require(config: Config, purpose: str, *keys: str) -> None:
    if missing := [key for key in keys if config.get(key) is None]:
        raise UserError(f"To {purpose}, the config needs {', '.join(missing)}.")


def _clear(config: Config, *keys: str) -> None:
    for key in keys:
        config[key] = None


def _build_runner(config: Config) -> Runner:
    config.setdefault("runner_type", "mmfractal.Runner")
    return RUNNERS.build(config)
