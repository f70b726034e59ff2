"""What is checked, prepared and said before a run's first step."""

from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop

from mmfractal.errors import UserError
from mmfractal.ops import describe_backend, select_backend
from mmfractal.utils.config_tree import SPLITS, dictionaries

from . import preflight


class PreflightHook(Hook):
    """Reads the config's ``check_data``, ``compile_backbone`` and ``expects_pretrained``."""

    priority = "HIGHEST"

    def __init__(self) -> None:
        self._checked: set[str] = set()

    def before_run(self, runner: Any) -> None:
        model, config = runner.bare_model, runner.cfg
        # Only the loops that this run uses are built by now.
        loops = {split: getattr(runner, f"_{split}_loop") for split in SPLITS}
        loops = {split: loop for split, loop in loops.items() if isinstance(loop, BaseLoop)}
        device = next(model.parameters()).device
        name = select_backend(device, torch.float32, "auto", training="train" in loops)
        runner.logger.info(f"Scan back end: {describe_backend(name, device)}")
        if isinstance(config.get("model"), dict):
            preflight.check_channels(model, config.model)
        for split in [split for split in loops if split not in self._checked]:
            dataset = loops[split].dataloader.dataset
            preflight.check_class_count(model, dataset)
            if config.get("check_data", True):
                preflight.check_files(dataset, split, model)
            self._checked.add(split)
        if config.get("compile_backbone"):
            if not hasattr(model, "backbone"):
                raise UserError("--compile needs a model with a backbone.")
            model.backbone.compile()  # in place, so that the weights keep their names

    def before_train(self, runner: Any) -> None:
        config, loaded = runner.cfg, runner._load_from
        if runner._resume and not loaded:
            runner.logger.warning(
                f"{runner.work_dir} has nothing to resume, so this run starts anew."
            )
        rules = dictionaries(config.get("model", {}).get("backbone"))
        loaded = loaded or config.get("backbone_weights")
        loaded = loaded or any(rule.get("type") == "Pretrained" for rule in rules)
        if config.get("expects_pretrained") and not loaded:
            runner.logger.warning(
                "NO PRETRAINED WEIGHTS. This recipe starts from an ImageNet backbone, and will "
                "fall far short of the paper from random weights. Give --pretrained CHECKPOINT."
            )
