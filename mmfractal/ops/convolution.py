"""The mixer's depthwise convolution and its SiLU, which the CPU library does in one pass."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_input, conv2d_weight
from torch.utils.flop_counter import register_flop_formula

from .abi import ConvolutionProblem
from .autodiff import refuse_second_derivative, refuse_transformed_gradient, refuse_transforms
from .backends import cpu_kernel, select_backend
from .dispatch import is_unobserved


def convolve_silu(x: Tensor, weight: Tensor) -> Tensor:
    """SiLU of x (b, H, W, E) convolved with ``weight`` (E, 1, 3, 3), with a border of zeros."""
    if has_convolution_kernel(x, weight):
        return (_run if is_unobserved(x, weight) else _forward_op)(x, weight)
    return F.silu(_convolve(x, weight))


def has_convolution_kernel(x: Tensor, weight: Tensor) -> bool:
    return _is_native(x, weight) and not torch.jit.is_tracing()


def _is_native(*tensors: Tensor) -> bool:
    plain = all(x.is_cpu and x.dtype == torch.float32 for x in tensors)
    return plain and select_backend(tensors[0].device) == "cpu"


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    y = F.conv2d(x.permute(0, 3, 1, 2), weight, padding=1, groups=x.shape[3])
    return y.permute(0, 2, 3, 1)


def _run(x: Tensor, weight: Tensor, **gradients: Tensor) -> Tensor:
    batch, height, width, channels = x.shape
    if weight.shape != (channels, 1, 3, 3):  # the library trusts its sizes
        raise ValueError(f"weight must be ({channels}, 1, 3, 3), got {tuple(weight.shape)}.")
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


# A program that was exported on a CPU may be moved to another device, so both run anywhere.
@torch.library.custom_op("mmfractal::convolve_silu", mutates_args=())
def _forward_op(x: Tensor, weight: Tensor) -> Tensor:
    refuse_transforms()
    return _run(x, weight) if _is_native(x, weight) else F.silu(_convolve(x, weight)).contiguous()


@torch.library.custom_op("mmfractal::convolve_silu_backward", mutates_args=())
def _backward_op(grad_y: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    if grad_y.shape == x.shape and _is_native(grad_y, x, weight):
        grad_x, grad_weight = x.new_empty(x.shape), weight.new_zeros(weight.shape)
        _run(x, weight, grad_y=grad_y.contiguous(), grad_x=grad_x, grad_weight=grad_weight)
        return grad_x, grad_weight
    grad = torch.ops.aten.silu_backward(grad_y, _convolve(x, weight)).permute(0, 3, 1, 2)
    x, options = x.permute(0, 3, 1, 2), dict[str, Any](padding=1, groups=x.shape[3])
    grad_x = conv2d_input(x.shape, weight, grad, **options).permute(0, 2, 3, 1)
    grad_weight = conv2d_weight(x, weight.shape, grad, **options)
    return grad_x.contiguous(), grad_weight.contiguous()


def _differentiate(ctx: Any, grad_y: Tensor) -> tuple[Tensor, Tensor]:
    refuse_transformed_gradient(grad_y)
    return _backward_op(grad_y, *ctx.saved_tensors)


_forward_op.register_fake(lambda x, weight: x.new_empty(x.shape))
_backward_op.register_fake(lambda _, *inputs: tuple(x.new_empty(x.shape) for x in inputs))
_forward_op.register_autograd(
    _differentiate, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs)
)
_backward_op.register_autograd(refuse_second_derivative)
register_flop_formula(torch.ops.mmfractal.convolve_silu)(lambda x, *_, **__: 2 * 9 * x.numel())
