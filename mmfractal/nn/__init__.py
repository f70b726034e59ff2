"""The backbone and its parts in plain PyTorch. Nothing here imports OpenMMLab."""

from mmfractal.utils.sources import remember_functions

from .backbone import ARCHITECTURES, FractalMamba
from .block import FractalBlock
from .decay import never_decayed
from .mixer import FractalMixer
from .prepared import prepared_weights
from .scan import MixerScan, SequenceScan
from .vim import Vim

remember_functions()

__all__ = [
    "ARCHITECTURES",
    "FractalBlock",
    "FractalMamba",
    "FractalMixer",
    "MixerScan",
    "SequenceScan",
    "Vim",
    "never_decayed",
    "prepared_weights",
]
