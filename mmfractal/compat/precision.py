"""The toolboxes' metrics and drawing call ``.numpy()`` on predictions, which bfloat16 lacks."""

from typing import Any

import torch
from mmengine.structures import BaseDataElement


def widen_before_scoring(evaluator: Any) -> None:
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
