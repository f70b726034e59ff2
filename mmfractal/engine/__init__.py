"""MMEngine's runner, made exactly resumable, safe to interrupt, and usable without a GPU."""

from mmfractal import compat  # noqa: F401

from .runner import Runner

__all__ = ["Runner"]
