"""Opening a model for sweeps and robustness studies."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from mmfractal.errors import UserError, listing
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


def open_scorers(models: Sequence[Model], device: str | torch.device) -> list[Any]:
    """All are a ``Classifier``, or all one kind of ``DenseScorer``."""
    found: dict[str, Any] = {}
    for given in models:
        scorer = open_scorer(given, device)
        if found.setdefault(scorer.name, scorer) is not scorer:
            raise UserError(f"{scorer.name} is given twice.")
    if len({(s.columns, getattr(s, "is_tiled", False)) for s in found.values()}) != 1:
        raise UserError(f"Only models of one task are compared, which {listing(found)} are not.")
    return list(found.values())


def open_classifier(given: Model, device: str | torch.device = "cpu") -> Classifier:
    """``open_scorer``, of a model that gives one row of logits for an image."""
    scorer = open_scorer(given, device)
    if not isinstance(scorer, Classifier):
        raise UserError(f"{scorer.name} holds a {type(scorer.model).__name__}, not a classifier.")
    return scorer
