"""What ``mmfractal doctor`` reports about the scan."""

import os
import warnings
from typing import NamedTuple

import torch

from mmfractal.errors import UserError
from mmfractal.utils.driver import unusable_gpu

from .abi import KernelUnavailableError
from .backends import cpu_kernel, describe_backend, find_kernel, select_backend
from .cuda import CudaKernel, library_path
from .self_check import kernel_errors

_TOLERANCE = 1e-4


class Finding(NamedTuple):
    """One line of the report. ``fix`` says what to do about a fault or a drawback."""

    topic: str
    detail: str
    ok: bool
    fix: str | None = None


def diagnose_scan() -> list[Finding]:
    """Inspect the compiled libraries, and check each device's kernel."""
    gpus = [torch.device("cuda", index) for index in range(_gpu_count())]
    findings = [_cpu_library(), _active_backend(torch.device("cpu")), _cuda_library(bool(gpus))]
    if reason := unusable_gpu():
        findings.append(_failure("GPU", reason))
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
        vnni = ", with VNNI for int8" * cpu_kernel().has_vnni
        return Finding("CPU library", kernel.describe() + vnni, True)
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
        name = describe_backend(backend, device)
        errors = kernel_errors(device, torch.float32) if backend == device.type else {}
    except UserError as refusal:
        return Finding(topic, str(refusal), False, "unset MMFRACTAL_BACKEND and MMFRACTAL_CPU_ISA")
    except RuntimeError as failure:
        return Finding(topic, str(failure), False, "set MMFRACTAL_BACKEND=portable, and report it")
    if not errors:
        if os.environ.get("MMFRACTAL_BACKEND"):
            return Finding(topic, name, True)
        return Finding(topic, f"{name}, which is slow", False, "repair the library above")
    error = float(torch.tensor(list(errors.values())).max())  # unlike the built-in, it keeps NaN
    if not error <= _TOLERANCE:
        detail = f"{name} differs from the portable scan by {error:.0e}"
        return Finding(topic, detail, False, "set MMFRACTAL_BACKEND=portable, and report it")
    return Finding(topic, f"{name}; output and gradients are right to {error:.0e}", True)
