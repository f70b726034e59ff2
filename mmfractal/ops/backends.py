"""Chooses the back end for a device, and explains the choice."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import cast

import torch

from mmfractal.errors import UserError

from .abi import KernelUnavailableError
from .autodiff import TRANSFORMS_UNSUPPORTED, is_transformed, refuse_transforms
from .cpu import CpuKernel
from .cuda import CudaKernel
from .kernel import Kernel

BACKENDS = ("reference", "portable", "cpu", "cuda")

# A compiled back end bears the name of its device type.
_KERNELS: dict[str, Callable[[torch.device], Kernel]] = {
    "cpu": lambda device: CpuKernel(),
    "cuda": CudaKernel.open,
}

_CPU = torch.device("cpu")
_logger = logging.getLogger("mmfractal")


@cache
def find_kernel(device: torch.device) -> Kernel | str:
    """The compiled kernel for ``device``, or the reason why there is none."""
    if device.type not in _KERNELS:
        return f"there is no compiled kernel for {device.type} devices"
    try:
        return _KERNELS[device.type](device)
    except KernelUnavailableError as error:
        return str(error)


def require_kernel(device: torch.device) -> Kernel:
    """The compiled kernel for ``device``; raises ``UserError`` if there is none."""
    kernel = find_kernel(device)
    if isinstance(kernel, str):
        raise UserError(f"The {device.type} scan back end cannot run: {kernel}.")
    return kernel


def all_can_fuse(channels: int, rank: int) -> bool:
    """Whether each library has the mixer's fusions at these sizes, installed here or not."""
    return all(kernel.can_fuse(channels, rank) for kernel in (CpuKernel, CudaKernel))


def cpu_kernel() -> CpuKernel:
    return cast(CpuKernel, require_kernel(_CPU))


def describe_backend(name: str, device: torch.device) -> str:
    """A line for logs, such as ``cpu (avx2, 8 threads)``."""
    return f"{name} ({require_kernel(device).describe()})" if name == device.type else name


@cache
def _announce(name: str, device: torch.device) -> None:
    _logger.info("Scan back end on %s: %s", device, describe_backend(name, device))


@cache
def _warn_of_fallback(reason: str) -> None:
    warnings.warn(
        f"The scan falls back to the slower portable back end: {reason}.",
        RuntimeWarning,
        stacklevel=2,
    )


def backend_setting() -> str:
    """What ``auto`` means now."""
    return os.environ.get("MMFRACTAL_BACKEND") or "auto"


@contextmanager
def using_setting(setting: str) -> Iterator[None]:
    if setting == backend_setting():
        yield
        return
    before = os.environ.get("MMFRACTAL_BACKEND", "")
    os.environ["MMFRACTAL_BACKEND"] = setting
    try:
        yield
    finally:
        os.environ["MMFRACTAL_BACKEND"] = before


@contextmanager
def using_backend(name: str) -> Iterator[None]:
    """Within this context, ``auto`` means ``name``."""
    with using_setting(backend_setting() if name == "auto" else name):
        yield


@torch.compiler.assume_constant_result
def select_backend(
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    backend: str = "auto",
    *,
    training: bool = False,
) -> str:
    """Resolve ``backend`` to one of ``BACKENDS``.

    ``MMFRACTAL_BACKEND`` overrides ``auto``. A back end that was named never falls back, and
    neither does training on a CUDA device.
    """
    if backend == "auto":
        backend = backend_setting()
    if backend in BACKENDS and backend not in _KERNELS:
        return backend
    if backend not in ("auto", *BACKENDS):
        raise UserError(
            f"Unknown scan back end {backend!r} (from backend= or MMFRACTAL_BACKEND); "
            f"choose from auto, {', '.join(BACKENDS)}."
        )
    if backend not in ("auto", device.type):
        raise UserError(f"The {backend} scan back end cannot run on tensors on {device}.")

    kernel = "the kernels compute in float32" if dtype == torch.float64 else find_kernel(device)
    if is_transformed():
        if backend != "auto":
            refuse_transforms()
        kernel = TRANSFORMS_UNSUPPORTED
    if not isinstance(kernel, str):
        _announce(device.type, device)
        return device.type
    if backend != "auto":
        raise UserError(f"The {backend} scan back end cannot run: {kernel}.")
    if training and device.type == "cuda":
        raise UserError(
            f"Training on {device} needs the CUDA scan kernel, but {kernel}. To train on the "
            f"much slower portable back end instead, set MMFRACTAL_BACKEND=portable."
        )
    _warn_of_fallback(kernel)
    return "portable"
