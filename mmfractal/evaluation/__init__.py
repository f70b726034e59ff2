"""Metrics."""

from mmfractal import compat  # noqa: F401

from .attacked_accuracy import AttackedAccuracy
from .change_metric import ChangeMetric, change_scores
from .saliency_metric import SaliencyMetric, boundary_displacement, f_measures

__all__ = [
    "AttackedAccuracy",
    "ChangeMetric",
    "SaliencyMetric",
    "boundary_displacement",
    "change_scores",
    "f_measures",
]
