"""MMEngine picks one device when it is imported. This lets a run name another."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.device import utils

from mmfractal.utils.devices import usable_device
from mmfractal.utils.driver import refuse_unusable_gpu

_named: list[str] = []


@contextmanager
def running_on(device: str | torch.device | None) -> Iterator[None]:
    """Runners take that device. Without one, a GPU that PyTorch cannot use is refused."""
    if device is None:
        if not _named:
            refuse_unusable_gpu()
        yield
        return
    usable_device(device)
    wanted, before = torch.device(device), utils.DEVICE
    if wanted.type == "cuda" and wanted.index is not None:
        torch.cuda.set_device(wanted)
    utils.DEVICE = wanted.type
    _named.append(wanted.type)
    try:
        yield
    finally:
        utils.DEVICE = before
        _named.pop()


def is_on_cuda() -> bool:
    return _named[-1] == "cuda" if _named else torch.cuda.is_available()
