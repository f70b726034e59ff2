"""The backbone and its parts in plain PyTorch. Nothing here imports OpenMMLab."""

from .backbone import ARCHITECTURES, FractalMamba
from .block import FractalBlock
from .mixer import FractalMixer
from .rotary import ROPE_MODES, rotary_angles, rotate_pairs
from .scan import Scan
from .vim import Vim

__all__ = [
    "ARCHITECTURES",
    "ROPE_MODES",
    "FractalBlock",
    "FractalMamba",
    "FractalMixer",
    "Scan",
    "Vim",
    "rotary_angles",
    "rotate_pairs",
]
