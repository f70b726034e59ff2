"""The paper's figures, and the cost of a model. Each function writes a figure and its numbers."""

from mmfractal import compat  # noqa: F401

from .curves import analyze_curve
from .flops import analyze_flops, count_operations
from .maps import analyze_cam, analyze_erf
from .method import analyze_method
from .state_use import analyze_state_use
from .states import analyze_states

__all__ = [
    "analyze_cam",
    "analyze_curve",
    "analyze_erf",
    "analyze_flops",
    "analyze_method",
    "analyze_state_use",
    "analyze_states",
    "count_operations",
]
