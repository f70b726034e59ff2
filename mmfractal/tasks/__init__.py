"""All that differs between the jobs. ``mmfractal.registry.TASKS`` finds a model's ``Task``."""

from mmfractal import compat  # noqa: F401

from .change.task import ChangeDetection
from .classification.classifiers import HubClassifier
from .classification.task import Classification
from .classifier import Classifier
from .dense_scorer import DenseScorer
from .detection.task import Detection
from .predictor import Predictor
from .saliency.task import Saliency
from .segmentation.task import Segmentation
from .task import Task, kinds_of

__all__ = [
    "ChangeDetection",
    "Classification",
    "Classifier",
    "DenseScorer",
    "Detection",
    "HubClassifier",
    "Predictor",
    "Saliency",
    "Segmentation",
    "Task",
    "kinds_of",
]
