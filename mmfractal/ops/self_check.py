"""Compares a compiled library with the portable scan, before a model first depends on it."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfractal.errors import UserError
from mmfractal.geometry import route_orders, skip_edges
from mmfractal.geometry.angles import rotary_phases
from mmfractal.utils.threads import run_in_new_thread

from .backends import require_kernel
from .cuda import CudaKernel
from .gpu_layers import add_and_normalise, filter_and_gate
from .kernel import Kernel
from .mixer_kernel import run_mixer_scan, run_mixer_scan_backward
from .operands import MixerOperands, Operands
from .portable import uncheckpointed_scan

# Long enough for several chunks and edges, and wide enough for two teams of threads.
_GRID, _CHANNELS, _RANK, _STATES, _EPS = (7, 11), 40, 3, 6, 1e-3
_LAYOUT = ("hilbert", "hilbert", "fractal", *_GRID)
# These find a wrong kernel, not a slightly inexact one. TF32 may round float32 products.
_TOLERANCE = {torch.float32: 1e-2, torch.float16: 2e-2, torch.bfloat16: 1e-1}

Comparison = tuple[str, Tensor, Tensor]


def checked_kernel(u: Tensor, *others: Tensor) -> Kernel:
    """The kernel for these tokens. Raises ``UserError`` if its first use shows a mismatch."""
    device = u.device
    kernel = require_kernel(device)
    dtype = kernel.native_dtype(u, *others)
    # The comparison waits for the GPU, which would end a capture.
    if dtype in kernel.checked or (u.is_cuda and torch.cuda.is_current_stream_capturing()):
        return kernel
    for name, error in kernel_errors(device, dtype).items():
        if not error <= _TOLERANCE[dtype]:
            raise UserError(
                f"The {device.type} kernel ({kernel.describe()}) is wrong on {device} in {dtype}: "
                f"its {name} differs from the portable scan's by {error:.0%}. Set "
                f"MMFRACTAL_BACKEND=portable to go on, which is exact but slower. Then reinstall "
                f"mmfractal, and if this remains, report it with the output of `mmfractal doctor`."
            )
    kernel.checked.add(dtype)
    return kernel


def kernel_errors(device: torch.device, dtype: torch.dtype) -> dict[str, float]:
    """The relative error of each result. They are measured in a thread where no mode is active."""
    errors = {}

    def measure() -> None:
        generator = torch.Generator().manual_seed(0)
        comparisons = list(_compare_scan(device, dtype, generator))
        if isinstance(require_kernel(device), CudaKernel):
            comparisons += _compare_layers(device, dtype, generator)
        for name, found, expected in comparisons:
            errors[name] = float((found.cpu().float() - expected).norm() / expected.norm())

    run_in_new_thread(measure)
    return errors


def _normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


def _compare_scan(
    device: torch.device, dtype: torch.dtype, generator: torch.Generator
) -> Iterator[Comparison]:
    tokens, weights = (2, _GRID[0] * _GRID[1]), (4, _CHANNELS)
    given = MixerOperands(
        u=_normal(generator, *tokens, _CHANNELS).to(dtype),
        projected=_normal(generator, *tokens, 4, _RANK + 2 * _STATES).to(dtype),
        step_weight=0.5 * _normal(generator, *weights, _RANK),
        A=-0.3 * _normal(generator, *weights, 1).exp(),
        D=_normal(generator, *weights),
        delta_bias=_normal(generator, *weights) - 2,
        gamma=0.7 + 0 * _normal(generator),
        norm_weight=1 + _normal(generator, _CHANNELS),
        norm_bias=_normal(generator, _CHANNELS),
    )
    grad_y = _normal(generator, *tokens, _CHANNELS).to(dtype)
    # The oracle stays on the CPU, whose backward pass runs in this thread.
    leaves = MixerOperands(*(x.float().detach().requires_grad_() for x in given))
    y = _portable(leaves)
    gradients = torch.autograd.grad((y * grad_y).sum(), leaves)

    moved = [x.to(device) for x in given]
    found, *kept = run_mixer_scan(*moved, *_LAYOUT, _EPS, True)
    yield "output", found, y.detach()
    found_gradients = run_mixer_scan_backward(grad_y.to(device), *kept, *moved, *_LAYOUT)
    names = [f"gradient of {name}" for name in MixerOperands._fields]
    yield from zip(names, found_gradients, gradients, strict=True)


def _portable(operands: MixerOperands) -> Tensor:
    """It takes no table from a cache, which a kernel may have filled, and no code that a user may
    have edited, which the kernel would not follow.
    """
    u, projected, step_weight, A, D, delta_bias, gamma, weight, bias = operands
    delta = torch.einsum("blkr,ker->blke", projected[..., :_RANK], step_weight)
    phases = rotary_phases("fractal", "hilbert", *_GRID, _STATES, torch.float32)
    pairs = torch.complex(*projected[..., _RANK:].unflatten(3, (2, -1, 2)).unbind(5))
    turned = pairs * torch.view_as_complex(phases)[:, :, None]
    B, C = torch.view_as_real(turned).flatten(4).unbind(3)
    order, edges = route_orders("hilbert", *_GRID), skip_edges(u.shape[1]).tolist()
    y = uncheckpointed_scan(order, edges, *Operands(u, delta, A, B, C, D, delta_bias, gamma))
    return F.layer_norm(y, (_CHANNELS,), weight, bias, _EPS)


def _compare_layers(
    device: torch.device, dtype: torch.dtype, generator: torch.Generator
) -> Iterator[Comparison]:
    x, residual = _normal(generator, 2, 2, *_GRID, _CHANNELS)
    x, taps = x.to(dtype), _normal(generator, 3, 3, _CHANNELS)
    weight = taps.permute(2, 0, 1)[:, None]
    convolved = F.conv2d(x.float().permute(0, 3, 1, 2), weight, padding=1, groups=_CHANNELS)
    found = filter_and_gate(x.to(device), taps.to(device))
    yield "convolution", found, F.silu(convolved).permute(0, 2, 3, 1)

    norm = taps[0]
    expected = F.gelu(F.layer_norm(residual + x + norm[2], (_CHANNELS,), norm[0], norm[1], _EPS))
    found = add_and_normalise(residual.to(device), x.to(device), norm.to(device), _EPS, dtype, True)
    yield "norm", found, expected
