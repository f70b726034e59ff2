"""Turning what is saved, and what is read back, into built-in types."""

import os
from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
import torch

from mmfractal.errors import UserError

_DEEPEST, _MOST_VALUES = 64, 5_000_000


def to_plain(value: Any) -> Any:
    """``value`` in built-in types and CPU tensors. Other objects become their ``repr``."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return {to_plain(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(map(to_plain, value))
    if _is_scalar(value):
        return value
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)


def rebuilt(stored: Any, source: object) -> Any:
    """A copy of ``stored`` that shows all it holds.

    Even ``weights_only`` restores an object's attributes, which can hide its methods, and lets a
    small file repeat one list without end.
    """
    seen = count()

    def copy(value: Any, depth: int) -> Any:
        if depth > _DEEPEST or next(seen) > _MOST_VALUES:
            raise UserError(f"{source} is damaged: its config or meta is far too large.")
        if isinstance(value, dict):
            return {copy(k, depth + 1): copy(v, depth + 1) for k, v in dict.items(value)}
        if isinstance(value, list | tuple | set):
            return (list if isinstance(value, list) else tuple)(copy(v, depth + 1) for v in value)
        if isinstance(value, torch.Tensor):
            return torch.Tensor.detach(value)
        return value if _is_scalar(value) else type(value).__name__

    return copy(stored, 0)


def is_state_dict(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and len(value) > 0
        and all(isinstance(k, str) and isinstance(v, torch.Tensor) for k, v in dict.items(value))
    )


def _is_scalar(value: Any) -> bool:
    return value is None or type(value) in (bool, int, float, str)
