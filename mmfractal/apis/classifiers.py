"""Opening a model for sweeps and robustness studies."""

from pathlib import Path

import torch

from mmfractal.checkpoints.timm_hub import TIMM_PREFIX
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.tasks import Classifier, DenseScorer, HubClassifier
from mmfractal.utils.moved import moved_names

from .model import load_model

__getattr__ = moved_names(__name__)


def open_scorer(
    name: str | Path, device: str | torch.device = "cpu", config: str | Path | None = None
) -> Classifier | DenseScorer:
    """From a checkpoint, with its ``config`` file if it needs one, or from ``timm:<name>``."""
    if str(name).startswith(TIMM_PREFIX):
        return HubClassifier(str(name), device)
    model = load_model(name, device, config=config)
    return TASKS.of(model).scorer(str(name), model)


def open_classifier(
    name: str | Path, device: str | torch.device = "cpu", config: str | Path | None = None
) -> Classifier:
    """``open_scorer``, of a model that gives one row of logits for an image."""
    scorer = open_scorer(name, device, config)
    if not isinstance(scorer, Classifier):
        raise UserError(f"{name} holds a {type(scorer.model).__name__}, not a classifier.")
    return scorer
