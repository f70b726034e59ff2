"""What is checked, prepared and said before a run's first step."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import BaseLoop
from torch import nn

from mmfractal.data.checks import describe_sources
from mmfractal.errors import UserError, listing
from mmfractal.nn import FractalMamba
from mmfractal.nn.scan import MixerScan, SequenceScan
from mmfractal.ops import describe_backend, select_backend
from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import SPLITS, dictionaries, starts_pretrained

from . import preflight
from .console import detail
from .sample_record import record_run, refuse_unclaimed


class PreflightHook(Hook):
    """Reads the config's ``check_*`` keys, ``compile_backbone`` and ``expects_pretrained``."""

    priority = "HIGHEST"

    def __init__(self) -> None:
        self._checked: set[str] = set()

    def before_run(self, runner: Any) -> None:
        model, config = runner.bare_model, runner.cfg
        # Only the loops that this run uses are built by now.
        loops = {split: getattr(runner, f"_{split}_loop") for split in SPLITS}
        loops = {split: loop for split, loop in loops.items() if isinstance(loop, BaseLoop)}
        if scans := _scans_in(model):
            frozen = _scans_in(model.backbone) if config.get("freeze_backbone") else set()
            device, is_trained = next(model.parameters()).device, "train" in loops
            name = select_backend(device, training=is_trained and scans != frozen)
            detail(f"Scan back end: {describe_backend(name, device)}")
        if isinstance(config.get("model"), dict):
            preflight.check_channels(model, config.model)
        datasets = {s: loops[s].dataloader.dataset for s in loops if s not in self._checked}
        if found := describe_sources(datasets):
            runner.logger.info(found)
        elif not all(getattr(dataset, "is_windowed", False) for dataset in datasets.values()):
            sizes = (f"{len(dataset):,} samples for {split}" for split, dataset in datasets.items())
            runner.logger.info(f"Found {' and '.join(sizes)}.")  # scenes describe themselves
        if "train" in datasets:
            refuse_unclaimed(config, datasets["train"])
        for split, dataset in datasets.items():
            preflight.check_class_count(model, dataset)
            if config.get("check_data", True):
                preflight.check_files(dataset, split, model)
            TASKS.of(model).fit_limits(config, model, dataset)
            self._checked.add(split)
        if config.get("compile_backbone"):
            if not hasattr(model, "backbone"):
                raise UserError("--compile needs a model with a backbone.")
            model.backbone.compile()  # in place, so that the weights keep their names

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        is_training = isinstance(runner._train_loop, BaseLoop)
        if (is_training and not runner._resume) or not runner.cfg.get("check_classes", True):
            return  # a new run learns its classes
        stored = checkpoint.get("meta", {}).get("dataset_meta") or {}
        for split in SPLITS[:1] if is_training else SPLITS[1:]:
            if isinstance(loop := getattr(runner, f"_{split}_loop"), BaseLoop):
                preflight.check_same_classes(stored, loop.dataloader.dataset, runner._load_from)

    def before_train(self, runner: Any) -> None:
        config, loaded = runner.cfg, runner._load_from
        if runner._resume and not loaded:
            runner.logger.warning(
                f"{runner.work_dir} has nothing to resume, so this run starts anew."
            )
        backbone = getattr(runner.bare_model, "backbone", None)
        if not loaded and (start := _describe_start(config, backbone)):
            runner.logger.info(start)
        is_partly_frozen = isinstance(backbone, FractalMamba) and backbone.frozen_stages >= 0
        expects_weights = config.get("expects_pretrained") or is_partly_frozen
        if expects_weights and not (loaded or starts_pretrained(config)):
            runner.logger.warning(
                "NO PRETRAINED WEIGHTS. This config is made for a pretrained backbone, and will "
                "fall far short when it starts from scratch. Give --backbone "
                "fractalmamba-tiny, --backbone timm:convnext_atto.d2_in1k or --pretrained FILE."
            )


class SampleListHook(Hook):
    priority = "LOWEST"  # and registered after the hook that locks the work directory

    def before_train(self, runner: Any) -> None:
        loops = {"train": runner.train_loop, "val": runner.val_loop}
        record_run(runner, {s: loop.dataloader.dataset for s, loop in loops.items() if loop})


def _describe_start(config: Any, backbone: Any) -> str:
    """Empty where the weights were loaded by us, since that has said more."""
    parts = list(dictionaries(config.get("model")))
    named = [p.get("checkpoint" if p.get("type") == "Pretrained" else "pretrained") for p in parts]
    if config.get("backbone_weights") or (any(named) and hasattr(backbone, "_load_pretrained")):
        return ""
    if any(named):
        return f"The model starts from {listing(filter(None, named))}."
    return "The backbone starts from random weights." if parts and backbone is not None else ""


def _scans_in(model: nn.Module) -> set[nn.Module]:
    return {part for part in model.modules() if isinstance(part, MixerScan | SequenceScan)}
