"""The registered models. Importing this module also adapts the OpenMMLab packages."""

from mmfractal.compat import checked_loading, weight_decay  # noqa: F401

from .backbones import FractalMamba, Vim

__all__ = ["FractalMamba", "Vim"]
