"""A bounded, per-device cache for tensors that depend only on a grid."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

import torch

Tensors = tuple[torch.Tensor, ...]


class GridCache:
    """Keeps the latest results of ``build`` on each device. Callers must not write to them."""

    def __init__(self, build: Callable[..., Tensors], capacity: int = 64) -> None:
        self._build = build
        self._capacity = capacity
        self._recent: dict[torch.device, OrderedDict[Hashable, Tensors]] = {}
        self._captured: dict[tuple[torch.device, Hashable], Tensors] = {}
        self._lock = threading.Lock()

    def get(self, device: torch.device, *key: Hashable) -> Tensors:
        """``build(*key)``, on ``device``."""
        if torch.compiler.is_compiling():
            return self._create(device, key)  # a tracer's stand-in tensors must not be kept
        with self._lock:
            recent = self._recent.setdefault(device, OrderedDict())
            tensors = recent.pop(key, None) or self._captured.get((device, key))
            if tensors is None:
                # Tensors made under inference_mode could not serve a later training step.
                with torch.inference_mode(False):
                    tensors = self._create(device, key)
            recent[key] = tensors
            if len(recent) > self._capacity:
                recent.popitem(last=False)
            if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                # A graph holds raw pointers and may be replayed at any time.
                self._captured[device, key] = tensors
            return tensors

    def _create(self, device: torch.device, key: tuple[Hashable, ...]) -> Tensors:
        return tuple(tensor.to(device) for tensor in self._build(*key))
