"""The backbones that configs name."""

from .native import FractalMamba, Vim

__all__ = ["FractalMamba", "Vim"]
