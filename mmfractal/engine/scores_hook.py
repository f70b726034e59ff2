"""Records which weights got which scores, so that a model card shows only its own."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel

from mmfractal.utils.reporting import read_json_object, save_json
from mmfractal.utils.results import log_folders

SCORES = "scores.json"
_NOT_SCORED = -1  # COCO's score for a size of which there is no object


class ScoresHook(Hook):
    priority = "LOWEST"
    _weights = ""

    @master_only
    def before_val_epoch(self, runner: Any) -> None:
        """By now, the model holds the averaged weights of any EMA."""
        self._weights = _digest(runner.bare_model.state_dict())

    before_test_epoch = before_val_epoch

    def after_val_epoch(self, runner: Any, metrics: Any = None) -> None:
        self._record(runner, "Validation", runner.val_dataloader, metrics)

    def after_test_epoch(self, runner: Any, metrics: Any = None) -> None:
        """A score under other conditions must not pass for the plain one, or replace it."""
        size = (runner.cfg.get("recipe") or {}).get("size")
        conditions = {
            f"at {size} pixels": size,
            "with augmentation": isinstance(runner.model, BaseTTAModel),
            "in mixed precision": getattr(runner.test_loop, "fp16", False),
            "in int8": runner.message_hub.get_info("precision") == "int8",
        }
        kind = " ".join(["Test", *(words for words, holds in conditions.items() if holds)])
        self._record(runner, kind, runner.test_dataloader, metrics)

    @master_only
    def _record(self, runner: Any, kind: str, loader: Any, metrics: Any) -> None:
        scores = plain_scores(metrics)
        place, path = f"{kind}, {len(loader.dataset):,} samples", Path(runner.log_dir, SCORES)
        with suppress(OSError):  # no reason to stop a training
            save_json(read_json_object(path) | {self._weights: {place: scores}}, path)


def plain_scores(metrics: Mapping[str, Any] | None) -> dict[str, float]:
    """Those that are single numbers, and had something to count."""
    numbers = {name: float(v) for name, v in (metrics or {}).items() if isinstance(v, Real)}
    return {name: v for name, v in numbers.items() if math.isfinite(v) and v != _NOT_SCORED}


def recorded_scores(weights: Mapping[str, Any], work_dirs: Iterable[Path]) -> dict[str, Any]:
    """By where they were measured. Of several alike, the latest counts."""
    logs = sorted((log for f in work_dirs for log in log_folders(f)), key=lambda log: log.name)
    digest, found = _digest(weights), dict[str, Any]()
    for log in logs:
        found |= read_json_object(log / SCORES).get(digest, {})
    return found


def _digest(weights: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for tensor in filter(torch.is_tensor, weights.values()):
        digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
