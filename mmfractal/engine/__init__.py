"""MMEngine's runner, made exactly resumable, safe to interrupt, and usable without a GPU."""

from .runner import Runner

__all__ = ["Runner"]
