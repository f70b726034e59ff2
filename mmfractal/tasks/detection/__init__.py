"""A box, and perhaps a mask, for each object."""

from .predictor import ObjectPredictor
from .scorer import BoxScorer
from .task import Detection

__all__ = ["BoxScorer", "Detection", "ObjectPredictor"]
