"""``torch.jit.trace`` records a grid's curve as a constant, so a trace must refuse other grids."""

from typing import Any

import torch
from torch import Tensor


def _require_size(size: Tensor, traced: int) -> Tensor:
    if int(size) != traced:
        raise ValueError(
            "This trace scans only images of the size that it was made with. Trace the model at "
            "this size too, or use torch.export."
        )
    return size


_checked_in_trace = torch.jit.script_if_tracing(_require_size)


def fixed_in_trace(*values: Any) -> tuple[Any, ...]:
    """``values``, with an integer for each size that is being traced, which the trace checks."""
    if not torch.jit.is_tracing():
        return values
    return tuple(int(_checked_in_trace(x, int(x))) if isinstance(x, Tensor) else x for x in values)
