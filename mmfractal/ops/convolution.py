"""The mixer's depthwise convolution and its SiLU, which the CPU library does in one pass."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from .abi import ConvolutionProblem
from .backends import cpu_kernel, select_backend
from .dispatch import is_traced, is_unobserved


def convolve_silu(x: Tensor, weight: Tensor) -> Tensor:
    """SiLU of x (b, H, W, E) convolved with ``weight`` (E, 1, 3, 3), with a border of zeros."""
    if _is_fused(x, weight):
        return (_convolve if is_unobserved(x, weight) else _forward_op)(x, weight)
    y = F.conv2d(x.permute(0, 3, 1, 2), weight, padding=1, groups=x.shape[3]).permute(0, 2, 3, 1)
    # Autograd would copy the input of an in-place activation.
    return F.silu(y, inplace=not torch.is_grad_enabled())


def _is_fused(x: Tensor, weight: Tensor) -> bool:
    """A compiler fuses the plain layers itself, and an exporter knows them."""
    return (
        not is_traced()
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and select_backend(x.device) == "cpu"
    )


def _convolve(x: Tensor, weight: Tensor, **gradients: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    if weight.shape != (channels, 1, 3, 3) or not weight.is_cpu:  # the library trusts its sizes
        raise ValueError(f"weight must be ({channels}, 1, 3, 3) on the CPU, got {weight.shape}.")
    if not x.dtype == weight.dtype == torch.float32:
        raise ValueError(f"The kernel takes float32, got {x.dtype} and {weight.dtype}.")
    x, weight, y = x.contiguous(), weight.contiguous(), x.new_empty(x.shape)
    problem = ConvolutionProblem(
        *(batch, height, width, channels),
        x=x.data_ptr(),
        weight=weight.data_ptr(),
        y=y.data_ptr(),
        **{name: tensor.data_ptr() for name, tensor in gradients.items()},
    )
    if y.numel():
        cpu_kernel().run(problem)
    return y


@torch.library.custom_op("mmfractal::convolve_silu", mutates_args=())
def _forward_op(x: Tensor, weight: Tensor) -> Tensor:
    return _convolve(x, weight)


@torch.library.custom_op("mmfractal::convolve_silu_backward", mutates_args=())
def _backward_op(grad_y: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    grad_x, grad_weight = x.new_empty(x.shape), weight.new_zeros(weight.shape)
    _convolve(x, weight, grad_y=grad_y.contiguous(), grad_x=grad_x, grad_weight=grad_weight)
    return grad_x, grad_weight


_forward_op.register_fake(lambda x, weight: x.new_empty(x.shape))
_backward_op.register_fake(lambda _, *inputs: tuple(x.new_empty(x.shape) for x in inputs))
_forward_op.register_autograd(
    lambda ctx, grad_y: _backward_op(grad_y, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


@register_flop_formula(torch.ops.mmfractal.convolve_silu)
def _count_operations(x: torch.Size, weight: torch.Size, **_: Any) -> int:
    return 2 * 9 * x.numel()
