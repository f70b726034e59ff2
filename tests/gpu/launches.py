"""Counts what Tiny's inference asks of a GPU, on fake CUDA tensors. It needs no GPU.

Run it as ``python -m tests.gpu.launches``. Launches within this project's operators are those that
the CUDA library makes in the emulator, which here counts them without running them.
"""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from mmfractal.benchmark.workloads import TimedClassifier
from mmfractal.geometry import cache
from mmfractal.nn import prepared_weights
from mmfractal.ops import rotation, routes
from mmfractal.ops.abi import ScanProblem

from .emulation import EmulatedKernel, build_emulated_library, emulated_kernel

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_HOST_ONLY = ("empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "promote_types")
_SCAN = "mixer_scan"


@dataclass
class Counts:
    """By operator. Each moves its arguments and its results once."""

    launches: Counter[str] = field(default_factory=Counter)
    bytes: Counter[str] = field(default_factory=Counter)
    synchronisations: int = 0

    @property
    def gigabytes_outside_scan(self) -> float:
        return (self.bytes.total() - self.bytes[_SCAN]) / 1e9


class Counting(TorchDispatchMode):
    def __init__(self, kernel: EmulatedKernel) -> None:
        super().__init__()
        self.kernel, self.counts = kernel, Counts()

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}:
            self.counts.synchronisations += 1
            return args[0] if torch.Tag.dynamic_output_shape in operator.tags else 0
        result = operator(*args, **kwargs)
        if name == "convolution" and args[0].is_contiguous(memory_format=torch.channels_last):
            # cuDNN keeps its input's layout. Without a GPU, the fake takes another back end's.
            result = torch.empty_like(result, memory_format=torch.channels_last)
        if operator.is_view or name in _HOST_ONLY or operator.namespace == "prim":
            return result
        tensors = [x for x in tree_leaves((args, result)) if isinstance(x, torch.Tensor)]
        self.counts.synchronisations += len({x.device for x in tensors if x.ndim}) > 1
        self.counts.bytes[name] += sum(x.numel() * x.element_size() for x in tensors)
        is_ours = operator.namespace == "mmfractal"
        self.counts.launches[name] += self._launches(operator, args) if is_ours else 1
        if name == "add_and_normalise" and args[0] is not None and args[1] is not None:
            self.counts.bytes[name] += 4 * args[0].numel()  # the sum is written back
        if name == "convolution" and args[2] is not None:  # cuDNN leaves the bias to a second pass
            self.counts.launches[name] += 1
            self.counts.bytes[name] += 2 * result.numel() * result.element_size()
        return result

    def _launches(self, operator: Any, arguments: Any) -> int:
        def blank(x: torch.Tensor) -> torch.Tensor:
            return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)

        before = self.kernel.controls.launches
        with _disable_current_modes():
            operator(*tree_map_only(torch.Tensor, blank, arguments))
        return self.kernel.controls.launches - before


@contextmanager
def _bfloat16_autocast() -> Iterator[None]:
    """``torch.autocast`` turns itself off where it sees no GPU."""
    with mock.patch.multiple(torch.cuda, is_available=lambda: True, is_bf16_supported=lambda: True):
        autocast = torch.autocast("cuda", torch.bfloat16, cache_enabled=False)
    with autocast:
        yield


def count(
    kernel: EmulatedKernel, batch: int = 32, side: int = 224, prepared: bool = True
) -> Counts:
    """Of Tiny's second forward pass, under bfloat16 autocast."""
    kernel.controls.only_counts = 1
    with torch.device("meta"):
        model = TimedClassifier().eval()
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad(), _bfloat16_autocast():
        for module in model.modules():
            for name, weight in module.named_parameters(recurse=False):
                module._parameters[name] = torch.empty(weight.shape, device=GPU)  # type: ignore[assignment]
        images = torch.empty(batch, side, side, 3, device=GPU).permute(0, 3, 1, 2)
        stock = mock.patch("mmfractal.nn.stock._is_plain_weight", lambda x: x is not None)
        with stock, prepared_weights(model) if prepared else nullcontext():
            model(images)
            with Counting(kernel) as counting:
                model(images)
    return counting.counts


def new_shape_milliseconds(kernel: EmulatedKernel, shapes: int = 40) -> float:
    """The host's median time for the tables of all four stages, at a detection size not yet seen.

    It leaves out what the GPU adds: the launches, the uploads and the waits for both.
    """
    kernel.controls.only_counts, times = 1, []
    stream = SimpleNamespace(synchronize=lambda: None)

    def create(tables: cache.GridCache, *key: Any) -> None:
        cache._helper(0).submit(tables._create_on_gpu, CPU, key).result()

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(cache, "_upload_stream", lambda _: stream))
        stack.enter_context(mock.patch.multiple(torch.cuda, device=nullcontext, stream=nullcontext))
        stack.enter_context(mock.patch.object(kernel, "queue", lambda _: (0, 0)))
        for shape in range(shapes):
            start = time.perf_counter()
            for stage in range(4):
                grid = (800 + 32 * shape) >> (2 + stage), 1344 >> (2 + stage)
                problem = ScanProblem(2, grid[0] * grid[1], 4, 96 << stage, 6, multiprocessors=132)
                chunk_length = kernel.library.mmfractal_chunk_length(problem)
                create(routes._orders, "hilbert", *grid)
                create(routes._chunks, problem.length, "hilbert", chunk_length)
                create(rotation._phases, "fractal", "hilbert", *grid, 6, torch.float32)
            times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    batch = parser.parse_args().batch
    with tempfile.TemporaryDirectory() as folder:
        library = build_emulated_library(Path(folder))
        with emulated_kernel(library) as kernel:
            for title, prepared in (("Layer by layer", False), ("With prepared weights", True)):
                counts = count(kernel, batch, prepared=prepared)
                print(
                    f"{title}: {counts.launches.total()} launches, "
                    f"{counts.gigabytes_outside_scan:.2f} GB outside the scan, "
                    f"{counts.synchronisations} waits for the GPU"
                )
                for name, launches in counts.launches.most_common():
                    print(f"{launches:6} {counts.bytes[name] / 1e9:6.2f} GB  {name}")
            print(f"A new shape: {new_shape_milliseconds(kernel):.2f} ms of the host's time")


if __name__ == "__main__":
    main()
