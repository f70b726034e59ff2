"""Opening a model for sweeps and robustness studies."""

from pathlib import Path

import torch

from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.tasks import Classifier, DenseScorer, HubClassifier
from mmfractal.utils.timm_names import TIMM_PREFIX

from .model import load_model

#: A checkpoint, ``timm:<name>``, or a config file and its checkpoint.
Model = str | Path | tuple[str | Path, str | Path]


def open_scorer(given: Model, device: str | torch.device = "cpu") -> Classifier | DenseScorer:
    config, name = given if isinstance(given, tuple) else (None, given)
    if str(name).startswith(TIMM_PREFIX):
        return HubClassifier(str(name), device)
    model = load_model(name, device, config=config)
    return TASKS.of(model).scorer(str(name), model)


def open_classifier(given: Model, device: str | torch.device = "cpu") -> Classifier:
    """``open_scorer``, of a model that gives one row of logits for an image."""
    scorer = open_scorer(given, device)
    if not isinstance(scorer, Classifier):
        raise UserError(f"{scorer.name} holds a {type(scorer.model).__name__}, not a classifier.")
    return scorer
