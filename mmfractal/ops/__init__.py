"""The selective scan with FHSC injection: one operator, several back ends."""

from .backends import BACKENDS, describe_backend, select_backend, using_backend
from .convolution import convolve_silu
from .mixer import mixer_scan, unfuse
from .operands import MixerOperands
from .scan import fractal_scan, grid_scan, sequence_scan

__all__ = [
    "BACKENDS",
    "MixerOperands",
    "convolve_silu",
    "describe_backend",
    "fractal_scan",
    "grid_scan",
    "mixer_scan",
    "select_backend",
    "sequence_scan",
    "unfuse",
    "using_backend",
]
