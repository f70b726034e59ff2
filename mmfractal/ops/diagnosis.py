"""What ``mmfractal doctor`` reports about the scan."""

import os
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from mmfractal.errors import UserError
from mmfractal.geometry import route_orders, skip_edges

from .abi import KernelUnavailableError
from .backends import describe_backend, find_kernel, select_backend
from .cuda import CudaKernel, library_path
from .operands import Operands
from .scan import fractal_scan

_TOLERANCE = 1e-4


class Finding(NamedTuple):
    """One line of the report. ``fix`` says what to do about a fault or a drawback."""

    topic: str
    detail: str
    ok: bool
    fix: str | None = None


def diagnose_scan() -> list[Finding]:
    """Inspect the compiled libraries, and check each device's back end against the reference."""
    gpus = [torch.device("cuda", index) for index in range(_gpu_count())]
    findings = [_cpu_library(), _active_backend(torch.device("cpu")), _cuda_library(bool(gpus))]
    for device in gpus:
        findings += [_gpu(device), _active_backend(device)]
    return findings


def _gpu_count() -> int:
    # device_count alone also counts GPUs whose driver is too old for PyTorch.
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _failure(topic: str, reason: str) -> Finding:
    """A back end's reasons read ``cause; fix``."""
    cause, _, fix = reason.partition("; ")
    return Finding(topic, cause, False, fix or "reinstall mmfractal")


def _cpu_library() -> Finding:
    kernel = find_kernel(torch.device("cpu"))
    if isinstance(kernel, str):
        return _failure("CPU library", kernel)
    try:
        return Finding("CPU library", kernel.describe(), True)
    except UserError as error:
        return Finding("CPU library", str(error), False, "unset MMFRACTAL_CPU_ISA")


def _cuda_library(needed: bool) -> Finding:
    topic = "CUDA library"
    try:
        kernel = CudaKernel(library_path())
    except KernelUnavailableError as error:
        failure = _failure(topic, str(error))
        return failure if needed else Finding(topic, f"{failure.detail}; PyTorch sees no GPU", True)
    driver = kernel.driver_release
    detail = f"{kernel.describe()}; " + (f"driver for CUDA {driver}" if driver else "no driver")
    return Finding(topic, detail if needed else f"{detail}; PyTorch sees no GPU", True)


def _gpu(device: torch.device) -> Finding:
    gpu = torch.cuda.get_device_properties(device)
    topic = f"GPU {device.index}"
    detail = f"{gpu.name}, compute capability {gpu.major}.{gpu.minor}"
    kernel = find_kernel(device)
    if isinstance(kernel, str):
        return _failure(topic, f"{detail}: {kernel}")
    if isinstance(kernel, CudaKernel) and _runs_from_ptx(kernel, gpu.major, gpu.minor):
        detail += "; runs from PTX, which the driver compiles at first use and which may be slower"
        fix = f"reinstall mmfractal with TORCH_CUDA_ARCH_LIST={gpu.major}.{gpu.minor}"
        return Finding(topic, detail, True, f"{fix}, as by `make install` in a checkout")
    return Finding(topic, detail, True)


def _runs_from_ptx(kernel: CudaKernel, major: int, minor: int) -> bool:
    """Each listed architecture has machine code, which serves only the rest of its generation."""
    built = [tuple(map(int, name.split("."))) for name in kernel.architectures]
    usable = [capability for capability in built if capability <= (major, minor)]
    return bool(usable) and max(usable)[0] < major


def _active_backend(device: torch.device) -> Finding:
    topic = f"Scan on {device}"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the library's own finding gives the reason
            backend = select_backend(device)
        name, error = describe_backend(backend, device), _error_of(backend, device)
    except UserError as refusal:
        return Finding(topic, str(refusal), False, "unset MMFRACTAL_BACKEND and MMFRACTAL_CPU_ISA")
    except RuntimeError as failure:
        return Finding(topic, str(failure), False, "set MMFRACTAL_BACKEND=portable, and report it")
    detail = f"{name}; output and gradients are within {error:.0e} of the reference"
    if not error <= _TOLERANCE:
        detail = f"{name} differs from the reference by {error:.0e}"
        return Finding(topic, detail, False, "set MMFRACTAL_BACKEND=portable, and report it")
    if backend != device.type and not os.environ.get("MMFRACTAL_BACKEND"):
        return Finding(topic, f"{detail}, but it is slow", False, "repair the library above")
    return Finding(topic, detail, True)


def _error_of(backend: str, device: torch.device) -> float:
    """The largest relative error of y and the gradients, on a small scan with FHSC."""
    generator = torch.Generator().manual_seed(0)
    height, width, channels, states = 9, 11, 40, 6
    tokens, weights = (2, height * width), (4, channels)
    shapes = ((*tokens, channels), (*tokens, *weights), (*weights, 1), *[(*tokens, 4, states)] * 2)
    operands = Operands(
        *(torch.randn(shape, generator=generator) for shape in (*shapes, weights, weights, ()))
    )
    operands = operands._replace(A=-0.1 * operands.A.exp())
    order, edges = route_orders("hilbert", height, width), skip_edges(height * width)

    def results(name: str, place: torch.device, dtype: torch.dtype) -> list[Tensor]:
        leaves = Operands(*(x.to(place, dtype).detach().requires_grad_() for x in operands))
        with torch.enable_grad():
            y = fractal_scan(
                *(leaves.u, leaves.delta, leaves.A, leaves.B, leaves.C, leaves.D, order),
                delta_bias=leaves.delta_bias,
                edges=edges,
                gamma=leaves.gamma,
                backend=name,
            )
            gradients = torch.autograd.grad(y.square().sum(), leaves)
        return [x.detach().cpu().double() for x in (y, *gradients)]

    expected = results("reference", torch.device("cpu"), torch.float64)
    actual = results(backend, device, torch.float32)
    errors = [(a - e).norm() / e.norm() for a, e in zip(actual, expected, strict=True)]
    return float(torch.stack(errors).max())  # unlike the built-in, this keeps NaN
