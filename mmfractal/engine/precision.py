"""bfloat16 in the toolboxes, which were written for float16."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.dist import all_gather_object
from mmengine.structures import BaseDataElement

from mmfractal.compat.mmcv_ops import has_compiled_operators


def autocast_dtype(device: str | torch.device) -> torch.dtype:
    """What mixed precision means on ``device``. Every rank must ask, and gets the same answer."""
    kind = torch.device(device).type
    if kind != "cuda":
        return torch.bfloat16 if kind == "cpu" else torch.float16
    # Older GPUs emulate bfloat16, slowly, and mmcv's own CUDA kernels refuse it.
    is_native = torch.cuda.get_device_capability(device)[0] >= 8 and not has_compiled_operators()
    return torch.bfloat16 if all(all_gather_object(is_native)) else torch.float16


@contextmanager
def default_autocast_dtype(device: str) -> Iterator[None]:
    """For MMEngine's test loop, whose ``fp16=True`` takes PyTorch's default."""
    before = torch.get_autocast_dtype(device)
    torch.set_autocast_dtype(device, autocast_dtype(device))
    try:
        yield
    finally:
        torch.set_autocast_dtype(device, before)


def widen_before_scoring(evaluator: Any) -> None:
    """Metrics and drawing call ``.numpy()`` on predictions, which bfloat16 lacks."""
    process = evaluator.process

    def widening(data_samples: Any, data_batch: Any = None) -> None:
        for sample in data_samples:
            _widen(sample)
        process(data_samples, data_batch)

    evaluator.process = widening


def _widen(element: Any) -> None:
    for name, value in list(element.items()) if isinstance(element, BaseDataElement) else ():
        if isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16:
            setattr(element, name, value.float())
        else:
            _widen(value)
