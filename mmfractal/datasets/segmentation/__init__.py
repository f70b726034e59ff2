"""Images with class maps."""

from mmfractal.utils.moved import moved_names

__getattr__ = moved_names(__name__)
