"""The study of "Towards Evaluating the Robustness of Visual State Space Models", for any model."""

from mmfractal import compat  # noqa: F401

from .protocol import Protocol
from .study import run_study

__all__ = ["Protocol", "run_study"]
