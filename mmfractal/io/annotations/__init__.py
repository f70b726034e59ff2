"""Boxes and outlines as labelling tools export them, read into one plain form."""

from .layouts import FORMATS, Layout, find_layout, fitting_layouts, listed_layout
from .objects import Annotations, LabelledImage, LabelledObject, rasterise

__all__ = [
    "FORMATS",
    "Annotations",
    "LabelledImage",
    "LabelledObject",
    "Layout",
    "find_layout",
    "fitting_layouts",
    "listed_layout",
    "rasterise",
]
