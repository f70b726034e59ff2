"""The selective scan with FHSC injection: one operator, several back ends."""

from .backends import BACKENDS, describe_backend, select_backend
from .scan import fractal_scan, grid_scan, sequence_scan

__all__ = [
    "BACKENDS",
    "describe_backend",
    "fractal_scan",
    "grid_scan",
    "select_backend",
    "sequence_scan",
]
