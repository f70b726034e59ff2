"""Stand-ins for ``torch.cuda``, so that code written for a GPU can be run through on the CPU."""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Graph(TorchDispatchMode):
    """Records operators, and repeats them on the same memory as a CUDA graph does."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        outputs = operator(*args, **(kwargs or {}))
        self.calls.append((operator, args, kwargs or {}, outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        for operator, args, kwargs, outputs in self.calls:
            fresh = tree_leaves(operator(*args, **kwargs))
            for old, new in zip(tree_leaves(outputs), fresh, strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


@contextmanager
def pretend_gpu():
    """Each stand-in checks its arguments against the signature of the real function."""
    stream = SimpleNamespace(wait_stream=lambda other: None)
    gpu = SimpleNamespace(name="emulator", major=9, minor=0, multi_processor_count=132)
    behaviour = {
        "current_device": lambda: 0,
        "current_stream": lambda device=None: stream,
        "device_count": lambda: 2,
        "empty_cache": lambda: None,
        "get_device_properties": lambda device: gpu,
        "max_memory_allocated": lambda device: 0,
        "mem_get_info": lambda device: (2**40, 2**40),
        "reset_peak_memory_stats": lambda device: None,
        "stream": lambda stream: nullcontext(),
        "synchronize": lambda device=None: None,
    }
    classes = {
        "CUDAGraph": Graph,
        "Stream": lambda device=None: stream,
        "graph": lambda g, stream: g,
    }
    with ExitStack() as stack:
        for name, function in behaviour.items():
            stack.enter_context(
                mock.patch.object(torch.cuda, name, autospec=True, side_effect=function)
            )
        stack.enter_context(mock.patch.multiple(torch.cuda, **classes))
        yield
