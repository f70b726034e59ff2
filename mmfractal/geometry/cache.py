"""A bounded, per-device cache for tensors that depend only on a grid."""

import operator
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from weakref import WeakSet

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from mmfractal.utils.tracing import fixed_in_trace

Tensors = tuple[torch.Tensor, ...]
_Key = tuple[Hashable, ...]
_caches: "WeakSet[GridCache]" = WeakSet()


def forget_everywhere(name: str) -> None:
    """Drop all that was built from a key with ``name`` in it."""
    for grid_cache in _caches:
        grid_cache.forget(name)
    torch.compiler.reset()  # compiled graphs hold tables as constants


class GridCache:
    """Keeps the latest results of ``build`` on each device. Callers must not write to them.

    ``build_on_gpu(device, *key)`` is asked first for a GPU, and may return ``None``.
    """

    def __init__(
        self,
        build: Callable[..., Tensors],
        capacity: int = 64,
        build_on_gpu: Callable[..., Tensors | None] = lambda *_: None,
    ) -> None:
        self._build, self._build_on_gpu = build, build_on_gpu
        self._capacity = capacity
        self._recent: dict[torch.device, OrderedDict[_Key, Tensors]] = {}
        self._captured: dict[tuple[torch.device, _Key], Tensors] = {}
        self._retired: list[Tensors] = []
        self._lock = threading.Lock()
        _caches.add(self)

    def forget(self, name: str) -> None:
        with self._lock:
            for recent in self._recent.values():
                for key in [key for key in recent if name in key]:
                    del recent[key]
            # A CUDA graph may still read these, so they stay allocated.
            stale = [entry for entry in self._captured if name in entry[1]]
            self._retired += map(self._captured.pop, stale)

    def get(self, device: torch.device, *key: Hashable) -> Tensors:
        """``build(*key)``, on ``device``, ready for its current stream."""
        if torch.compiler.is_compiling():
            # The graph is then one for this grid.
            sizes = (operator.index(x) if isinstance(x, (int, torch.SymInt)) else x for x in key)
            return self._constant(device, *sizes)
        if torch.jit.is_tracing():
            return self._constant(device, *fixed_in_trace(*key))
        return self._get(device, key)

    @torch.compiler.assume_constant_result
    def _constant(self, device: torch.device, *key: Hashable) -> Tensors:
        """Real tensors for a tracer, whose stand-ins take the place of only its own thread's."""
        with ThreadPoolExecutor(1) as helper:
            return helper.submit(self._get, device, key).result()

    def _get(self, device: torch.device, key: _Key) -> Tensors:
        on_gpu = device.type == "cuda"
        capturing = on_gpu and torch.cuda.is_current_stream_capturing()
        with self._lock:
            recent = self._recent.setdefault(device, OrderedDict())
            tensors = recent.pop(key, None) or self._captured.get((device, key))
            if tensors is None:
                if capturing:
                    raise RuntimeError(
                        "A CUDA graph cannot capture the upload of a new grid's tables. "
                        "Run once with the same shapes before capturing."
                    )
                tensors = self._create(device, key)
            recent[key] = tensors
            if len(recent) > self._capacity:
                recent.popitem(last=False)
            if capturing:
                # A graph holds raw pointers and may be replayed at any time.
                self._captured[device, key] = tensors
        if on_gpu and not capturing:
            # After an eviction, the allocator must wait for this stream before reusing the memory.
            stream = torch.cuda.current_stream(device)
            for tensor in tensors:
                tensor.record_stream(stream)
        return tensors

    def _create(self, device: torch.device, key: _Key) -> Tensors:
        if device.type != "cuda":
            # Tensors made under inference_mode or torch.func could not serve a later training step.
            with torch.inference_mode(False), temporarily_clear_interpreter_stack():
                return tuple(tensor.to(device) for tensor in self._build(*key))
        if device.index is None:
            device = torch.device("cuda", torch.cuda.current_device())
        # torch.compile's graphs claim whatever the calling thread allocates while they warm up.
        return _helper(os.getpid()).submit(self._create_on_gpu, device, key).result()

    def _create_on_gpu(self, device: torch.device, key: _Key) -> Tensors:
        """Finished tensors, which any stream may read. They wait for no kernel of the caller."""
        stream = _upload_stream(device)
        with torch.cuda.device(device), torch.cuda.stream(stream):
            if tensors := self._build_on_gpu(device, *key):
                stream.synchronize()
                return tensors
            return tuple(tensor.to(device) for tensor in self._build(*key))


@cache
def _helper(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork copies no thread."""
    return ThreadPoolExecutor(1)


@cache
def _upload_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)  # the host waits for it
