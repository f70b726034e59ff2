"""Checkpoints as data: the file format, and strict loading of weights."""

from .format import FORMAT_VERSION, read_checkpoint, write_checkpoint
from .plain import to_plain
from .weights import load_weights

__all__ = ["FORMAT_VERSION", "load_weights", "read_checkpoint", "to_plain", "write_checkpoint"]
