"""The CUDA library's layers between a block's matrix products. They record no gradient."""

from typing import cast

import torch
from torch import Tensor

from .abi import DTYPE_CODES, FilterProblem, NormProblem
from .backends import require_kernel
from .cuda import CudaKernel
from .dispatch import is_eager

#: The limit of shared memory, in ``kernels/cuda/plan.cuh``.
MOST_CHANNELS = 2048


def add_and_normalise(
    residual: Tensor | None,
    branch: Tensor | None,
    norm: Tensor,
    eps: float,
    dtype: torch.dtype,
    gelu: bool = False,
) -> Tensor:
    """LayerNorm of the sum of two (..., C) tensors, either of which may be missing.

    Args:
        residual: float32. The sum replaces it.
        norm: float32 (2, C), the weight and the bias. A third row is added to the sum.
        dtype: of the result: float32, or that of ``branch``.
    """
    run = _normalise if is_eager(norm) else _normalise_op
    return run(residual, branch, norm, eps, dtype, gelu)


def filter_and_gate(x: Tensor, taps: Tensor) -> Tensor:
    """``convolve_silu`` of x (b, H, W, E), with its weight as float32 (3, 3, E)."""
    return (_filter if is_eager(x, taps) else _filter_op)(x, taps)


def _empty_normed(
    residual: Tensor | None,
    branch: Tensor | None,
    norm: Tensor,
    eps: float,
    dtype: torch.dtype,
    gelu: bool = False,
) -> Tensor:
    return norm.new_empty(cast(Tensor, branch if residual is None else residual).shape, dtype=dtype)


def _normalise(
    residual: Tensor | None,
    branch: Tensor | None,
    norm: Tensor,
    eps: float,
    dtype: torch.dtype,
    gelu: bool,
) -> Tensor:
    y = _empty_normed(residual, branch, norm, eps, dtype)
    channels, is_wide = y.shape[-1], dtype == torch.float32
    narrow = branch.dtype if branch is not None and is_wide else dtype
    weight = _address(norm, y, (max(len(norm), 2), channels), torch.float32)
    problem = NormProblem(
        tokens=y.numel() // channels,
        channels=channels,
        dtype=DTYPE_CODES[narrow],
        is_y_wide=is_wide,
        takes_gelu=gelu,
        epsilon=eps,
        residual=None if residual is None else _address(residual, y, y.shape, torch.float32),
        branch=None if branch is None else _address(branch, y, y.shape, narrow),
        weight=weight,
        bias=weight + 4 * channels,
        shift=weight + 8 * channels if len(norm) > 2 else None,
    )
    return _run(problem, y)


def _filter(x: Tensor, taps: Tensor) -> Tensor:
    y, (batch, height, width, channels) = x.new_empty(x.shape), x.shape
    problem = FilterProblem(
        batch=batch,
        height=height,
        width=width,
        channels=channels,
        dtype=DTYPE_CODES[x.dtype],
        x=_address(x, y, x.shape, x.dtype),
        taps=_address(taps, y, (3, 3, channels), torch.float32),
    )
    return _run(problem, y)


def _address(x: Tensor, y: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> int:
    """The library trusts its sizes."""
    if (x.shape, x.dtype, x.device) != (shape, dtype, y.device) or not x.is_contiguous():
        raise ValueError(
            f"Expected a contiguous {dtype} {tuple(shape)} on {y.device}, got a {x.dtype} "
            f"{tuple(x.shape)} with strides {x.stride()} on {x.device}."
        )
    return x.data_ptr()


def _run(problem: NormProblem | FilterProblem, y: Tensor) -> Tensor:
    problem.y = y.data_ptr()
    if y.numel():
        cast(CudaKernel, require_kernel(y.device)).run(problem, y.device)
    return y


_normalise_op = torch.library.custom_op(
    "mmfractal::add_and_normalise",
    _normalise,
    mutates_args=("residual",),
    schema="(Tensor(a!)? residual, Tensor? branch, Tensor norm, float eps, ScalarType dtype, "
    "bool gelu) -> Tensor",
)
_filter_op = torch.library.custom_op("mmfractal::filter_and_gate", _filter, mutates_args=())
_normalise_op.register_fake(_empty_normed)
_filter_op.register_fake(lambda x, taps: x.new_empty(x.shape))
