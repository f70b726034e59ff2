"""The registered models. Importing this module also adapts the OpenMMLab packages."""

from .backbones import FractalMamba, Vim

__all__ = ["FractalMamba", "Vim"]
