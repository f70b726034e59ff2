"""The ctypes mirror of the ``*_interface.h`` files in ``kernels/``."""

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_int64, c_void_p
from pathlib import Path

import torch

INTERFACE_VERSION = 6
DTYPE_CODES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}


class KernelUnavailableError(RuntimeError):
    """A compiled back end cannot run here. The message gives the reason and the fix."""


class RoutedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("batch_stride", c_int64),
        ("token_stride", c_int64),
        ("route_stride", c_int64),
    )

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "RoutedTensor":
        return cls(tensor.data_ptr(), *tensor.stride()[:3])


class ScanProblem(ctypes.Structure):
    _fields_ = (
        *((size, c_int64) for size in ("batch", "length", "routes", "channels", "states")),
        *((size, c_int64) for size in ("decays", "chunk_count", "slot_count", "dtype")),
        ("u", c_void_p),
        *((name, RoutedTensor) for name in ("delta", "B", "C")),
        *((name, c_void_p) for name in ("A", "D", "delta_bias", "gamma", "order", "chunks")),
        ("threads", c_int64),
        ("instruction_set", c_int64),
        ("groups", c_void_p),
        *((name, c_int64) for name in ("group_count", "device", "multiprocessors")),
        ("stream", c_void_p),
        ("rank", c_int64),
        *((name, c_void_p) for name in ("projected", "step_weight", "phases")),
        *((name, c_void_p) for name in ("norm_weight", "norm_bias")),
        ("norm_epsilon", c_double),
        *((name, c_void_p) for name in ("sums", "moments")),
    )


class ScanGradients(ctypes.Structure):
    _fields_ = (
        ("y", c_void_p),
        ("u", c_void_p),
        ("delta", RoutedTensor),
        *((name, c_void_p) for name in ("B", "C", "A", "D", "delta_bias", "gamma")),
    )


class ConvolutionProblem(ctypes.Structure):
    _fields_ = (
        *((size, c_int64) for size in ("batch", "height", "width", "channels")),
        *((name, c_int64) for name in ("threads", "instruction_set")),
        *((name, c_void_p) for name in ("x", "weight", "y", "grad_y", "grad_x", "grad_weight")),
    )


class Linear(ctypes.Structure):
    _fields_ = (
        *((size, c_int64) for size in ("inputs", "outputs")),
        *((name, c_void_p) for name in ("weight", "bias", "packed")),
        ("group", c_int64),
    )


class Norm(ctypes.Structure):
    _fields_ = (("weight", c_void_p), ("bias", c_void_p), ("epsilon", c_double))


class BlockProblem(ctypes.Structure):
    _fields_ = (
        *((size, c_int64) for size in ("part", "batch", "height", "width")),
        *((name, c_int64) for name in ("threads", "instruction_set", "vnni")),
        ("norm", Norm),
        *((name, Linear) for name in ("first", "second", "third")),
        *((name, c_void_p) for name in ("conv", "x", "u", "y", "room")),
    )


class Matrix(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int64) for name in ("row_stride", "column_stride", "takes_gelu")),
    )


class ProductProblem(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in ("rows", "columns", "depth", "threads", "instruction_set")),
        *((name, Matrix) for name in ("left", "right")),
        *((name, c_void_p) for name in ("bias", "gelu_inputs")),
        ("accumulates", c_int64),
        ("result", c_void_p),
    )


_QUEUE = (("device", c_int64), ("stream", c_void_p))


class NormProblem(ctypes.Structure):
    _fields_ = (
        *_QUEUE,
        *((name, c_int64) for name in ("tokens", "channels", "dtype", "is_y_wide", "takes_gelu")),
        ("epsilon", c_double),
        *((name, c_void_p) for name in ("residual", "branch", "shift", "weight", "bias", "y")),
    )


class FilterProblem(ctypes.Structure):
    _fields_ = (
        *_QUEUE,
        *((size, c_int64) for size in ("batch", "height", "width", "channels", "dtype")),
        *((name, c_void_p) for name in ("x", "taps", "y")),
    )


class TableProblem(ctypes.Structure):
    _fields_ = (
        *_QUEUE,
        *((name, c_int64) for name in ("height", "width", "curve", "rope", "pairs")),
        *((name, c_void_p) for name in ("order", "phases")),
    )


def load_library(path: Path) -> ctypes.CDLL:
    """Open a scan library, check its version and declare its functions."""
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise KernelUnavailableError(f"{error}; reinstall mmfractal to rebuild it") from error
    library.mmfractal_interface_version.restype = c_int64
    if (version := library.mmfractal_interface_version()) != INTERFACE_VERSION:
        raise KernelUnavailableError(
            f"{path} has interface version {version}, not {INTERFACE_VERSION}; "
            f"reinstall mmfractal to rebuild it"
        )
    problem = POINTER(ScanProblem)
    for name, result, arguments in (
        ("chunk_length", c_int64, [problem]),
        ("workspace_bytes", c_int64, [problem, c_int64]),
        ("scan_forward", c_char_p, [problem, c_void_p, c_void_p]),
        ("scan_backward", c_char_p, [problem, POINTER(ScanGradients), c_void_p]),
    ):
        function = getattr(library, f"mmfractal_{name}")
        function.restype, function.argtypes = result, arguments
    return library
