"""Compiles kernels/cuda for the host, and lets CPU tensors reach it through the CUDA binding."""

import ctypes
import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

from kernels.build_cuda import SOURCES
from mmfractal.nn import prepared
from mmfractal.ops import backends, convolution, dispatch
from mmfractal.ops.cuda import CudaKernel

EMULATOR = Path(__file__).with_name("emulator")
ORDERS = ("ascending", "descending", "shuffled")
COMPILER = shlex.split(os.environ.get("CXX", "c++"))

_FLAGS = [
    *("-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-fno-exceptions"),
    *("-Wall", "-Wno-unknown-pragmas", f"-I{EMULATOR}", f"-I{SOURCES / 'include'}"),
]
_SANITIZERS = [
    "-fsanitize=address,alignment,bounds,signed-integer-overflow",
    "-fno-sanitize-recover=all",
]


def build_emulated_library(folder: Path, sanitize: bool = False) -> Path:
    """Returns a library with the interface of the CUDA one, from the same sources."""
    device, library = folder / "device.o", folder / "libmmfractal_emulated.so"
    # The sanitizers cannot follow a switch of fibers, so they see the kernels only.
    kernels = [*_SANITIZERS, "-g1", "-Og"] if sanitize else ["-O1"]
    for arguments in (
        ["-O2", "-c", EMULATOR / "device.cpp", "-o", device],
        [*kernels, "-shared", device, "-x", "c++", SOURCES / "cuda" / "library.cu", "-o", library],
    ):
        subprocess.run([*COMPILER, *_FLAGS, *map(str, arguments)], check=True)
    return library


class Controls(ctypes.Structure):
    """The struct of the same name in emulator/device.cpp."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("order", "driver_version", "load_error", "failing_launch", "only_counts"),
            *("launches", "device", "stream"),
        )
    )


class EmulatedKernel(CudaKernel):
    """The CUDA binding, with stand-ins for its questions to ``torch.cuda``."""

    device_index, stream_handle, multiprocessors = 3, 0xABC0, 132

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.checked = set(self.dtypes)  # so that the launches are the caller's alone
        self.controls = Controls.in_dll(self.library, "emulator_controls")
        ctypes.memset(ctypes.byref(self.controls), 0, ctypes.sizeof(Controls))

    def on_device(self, device: torch.device) -> AbstractContextManager[object]:
        return nullcontext()

    def queue(self, device: torch.device) -> tuple[int, int]:
        with mock.patch.multiple(
            torch.cuda,
            current_device=lambda: self.device_index,
            current_stream=lambda _: SimpleNamespace(cuda_stream=self.stream_handle),
        ):
            return super().queue(device)


@contextmanager
def emulated_kernel(library: Path, order: str = "shuffled") -> Iterator[EmulatedKernel]:
    """Within this context, the compiled back end of the CPU is the emulated CUDA kernel."""
    kernel = EmulatedKernel(library)
    kernel.controls.order = ORDERS.index(order)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(backends, "find_kernel", lambda device: kernel))
        for module in (
            convolution,
            dispatch,
            prepared,
        ):  # each then chooses as on a GPU
            stack.enter_context(mock.patch.object(module, "select_backend", lambda _: "cuda"))
        stack.enter_context(mock.patch.dict(os.environ, MMFRACTAL_BACKEND="auto"))
        yield kernel


if __name__ == "__main__":
    build_emulated_library(Path(sys.argv[1]))
