"""Samples, their labels and their checks, for any task."""

from mmfractal import compat  # noqa: F401
