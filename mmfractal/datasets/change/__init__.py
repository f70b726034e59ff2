"""Pairs of dates with a mask of what changed."""

from mmfractal.utils.moved import moved_names

__getattr__ = moved_names(__name__)
