"""A block's layers before its scan, those after it, or a downsampling, as one call on a CPU."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from .abi import BlockProblem, Linear, Norm
from .backends import cpu_kernel
from .dispatch import (
    are_plain_tensors,
    has_wide_vectors,
    is_compiled_in_place,
    is_eager,
    is_for_cpu_kernel,
)
from .int8 import pack

Call = Callable[[], None]
_BEFORE_SCAN, _AFTER_SCAN, _DOWNSAMPLE, _DOWNSAMPLE_WITH_GELU = range(4)


class FirstHalf(NamedTuple):
    norm_weight: Tensor  # (dim,)
    norm_bias: Tensor
    in_proj: Tensor  # (E, dim)
    conv: Tensor  # (E, 1, 3, 3)
    step_down: Tensor  # (K, R, E)
    factor: Tensor  # (K, 2N, E)


class SecondHalf(NamedTuple):
    out_proj: Tensor  # (dim, E)
    norm_weight: Tensor  # (dim,)
    norm_bias: Tensor
    fc1_weight: Tensor  # (hidden, dim)
    fc1_bias: Tensor
    fc2_weight: Tensor  # (dim, hidden)
    fc2_bias: Tensor


def can_run_halves(x: Tensor, *weights: Tensor) -> bool:
    """For float32 inference with wide vectors."""
    return (
        not torch.is_grad_enabled()
        and (is_compiled_in_place() or is_eager())
        and are_plain_tensors(x, *weights)
        and is_for_cpu_kernel(x, *weights)
        and x.numel() > 0
        and has_wide_vectors()
    )


class _Part:
    """A problem with its weights, which it keeps alive. The library trusts the sizes given here."""

    def __init__(self, part: int, int8: bool) -> None:
        self._problem, self._int8, self._kept = BlockProblem(part), int8, list[Tensor]()
        self._problem.vnni = int8 and cpu_kernel().has_vnni

    def _address(self, weight: Tensor | None, *shape: int) -> int | None:
        if weight is None:
            return None
        _check_shape(weight, *shape)
        self._kept.append(weight.contiguous())
        return self._kept[-1].data_ptr()

    def _norm(self, weight: Tensor, bias: Tensor, eps: float, dim: int) -> Norm:
        return Norm(self._address(weight, dim), self._address(bias, dim), eps)

    def _linear(self, weight: Tensor, bias: Tensor | None, outputs: int, inputs: int) -> Linear:
        if not self._int8:
            addresses = self._address(weight, outputs, inputs), self._address(bias, outputs)
            return Linear(inputs, outputs, *addresses)
        _check_shape(weight, outputs, inputs)
        packed, group = pack(weight, bias)
        self._kept.append(packed)
        return Linear(inputs, outputs, None, None, packed.data_ptr(), group)

    def _bind(self, **tensors: tuple[Tensor, tuple[int, ...]]) -> Call:
        """Each comes with the shape that it must have. The caller keeps them, and ``self``."""
        problem = BlockProblem.from_buffer_copy(self._problem)
        problem.batch, problem.height, problem.width = tensors["x"][0].shape[:3]
        for name, (tensor, shape) in tensors.items():
            _check_shape(tensor, *shape)
            if not tensor.is_contiguous():
                raise ValueError(f"{name} must be contiguous.")
            setattr(problem, name, tensor.data_ptr())
        return partial(cpu_kernel().run, problem)


def _check_shape(x: Tensor, *shape: int) -> None:
    if x.shape != shape or x.dtype != torch.float32:
        raise ValueError(f"Expected float32 of shape {shape}, got {x.dtype} {tuple(x.shape)}.")


class BeforeScan(_Part):
    def __init__(self, weights: FirstHalf, eps: float, int8: bool = False) -> None:
        super().__init__(_BEFORE_SCAN, int8)
        selection = torch.cat([weights.step_down, weights.factor], dim=1)
        problem, (channels, dim) = self._problem, weights.in_proj.shape
        self._dim, self.channels, self.choices = dim, channels, selection.shape[:2]
        problem.norm = self._norm(weights.norm_weight, weights.norm_bias, eps, dim)
        problem.first = self._linear(weights.in_proj, None, channels, dim)
        problem.conv = self._address(weights.conv, channels, 1, 3, 3)
        problem.second = self._linear(selection.flatten(0, 1), None, self.choices.numel(), channels)

    def bind(self, x: Tensor, u: Tensor, projected: Tensor, room: Tensor) -> Call:
        """From x (b, H, W, dim) to the tokens of ``MixerOperands``. ``room`` is like ``u``."""
        batch, height, width, _ = x.shape
        wide = batch, height * width, self.channels
        return self._bind(
            x=(x, (batch, height, width, self._dim)),
            u=(u, wide),
            y=(projected, (*wide[:2], *self.choices)),
            room=(room, wide),
        )


class AfterScan(_Part):
    def __init__(self, weights: SecondHalf, eps: float, int8: bool = False) -> None:
        super().__init__(_AFTER_SCAN, int8)
        problem, (dim, channels) = self._problem, weights.out_proj.shape
        self._dim, self._channels, hidden = dim, channels, len(weights.fc1_bias)
        problem.first = self._linear(weights.out_proj, None, dim, channels)
        problem.norm = self._norm(weights.norm_weight, weights.norm_bias, eps, dim)
        problem.second = self._linear(weights.fc1_weight, weights.fc1_bias, hidden, dim)
        problem.third = self._linear(weights.fc2_weight, weights.fc2_bias, dim, hidden)

    def bind(self, x: Tensor, scanned: Tensor, y: Tensor) -> Call:
        """y, which may be x (b, H, W, dim), gets x plus ``scanned`` (b, L, E) and then the MLP."""
        batch, height, width, _ = x.shape
        grid, wide = (batch, height, width, self._dim), (batch, height * width, self._channels)
        return self._bind(x=(x, grid), u=(scanned, wide), y=(y, grid))


class Downsampling(_Part):
    """A 3 x 3 convolution with a stride of 2 and a border of zeros, then its norm and a GELU."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        norm: tuple[Tensor, Tensor, float] | None,
        gelu: bool = False,
        int8: bool = False,
    ) -> None:
        super().__init__(_DOWNSAMPLE_WITH_GELU if gelu else _DOWNSAMPLE, int8)
        self._dim, self._channels = weight.shape[:2]
        by_pixel = weight.permute(0, 2, 3, 1).flatten(1)
        self._problem.first = self._linear(by_pixel, bias, self._dim, 9 * self._channels)
        if norm:
            self._problem.norm = self._norm(*norm, self._dim)

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[0], (shape[1] + 1) // 2, (shape[2] + 1) // 2, self._dim

    def bind(self, x: Tensor, y: Tensor) -> Call:
        """From x (b, H, W, channels) to y."""
        return self._bind(x=(x, (*x.shape[:3], self._channels)), y=(y, self.output_shape(x.shape)))


def before_scan(x: Tensor, weights: FirstHalf, eps: float) -> tuple[Tensor, Tensor]:
    """x (b, H, W, dim) -> the ``u`` and ``projected`` of ``MixerOperands``."""
    return (_before_op if torch.compiler.is_compiling() else _before_scan)(x, list(weights), eps)


def after_scan(x: Tensor, scanned: Tensor, weights: SecondHalf, eps: float) -> Tensor:
    """Adds the projection of ``scanned`` (b, L, E) to x (b, H, W, dim), and then its MLP."""
    run = _after_op if torch.compiler.is_compiling() else _after_scan
    return run(x, scanned, list(weights), eps)


def _empty_operands(x: Tensor, given: list[Tensor], *_: float) -> tuple[Tensor, Tensor]:
    weights, tokens = FirstHalf(*given), (x.shape[0], x.shape[1] * x.shape[2])
    (routes, rank, channels), factors = weights.step_down.shape, weights.factor.shape[1]
    return x.new_empty(*tokens, channels), x.new_empty(*tokens, routes, rank + factors)


def _before_scan(x: Tensor, given: list[Tensor], eps: float) -> tuple[Tensor, Tensor]:
    part, x, (u, projected) = (
        BeforeScan(FirstHalf(*given), eps),
        x.contiguous(),
        _empty_operands(x, given),
    )
    room = torch.empty_like(u)
    part.bind(x, u, projected, room)()
    return u, projected


def _after_scan(x: Tensor, scanned: Tensor, given: list[Tensor], eps: float) -> Tensor:
    part, x, y = AfterScan(SecondHalf(*given), eps), x.contiguous(), x.new_empty(x.shape)
    scanned = scanned.float().contiguous()
    part.bind(x, scanned, y)()
    return y


_before_op = torch.library.custom_op("mmfractal::before_scan", _before_scan, mutates_args=())
_after_op = torch.library.custom_op("mmfractal::after_scan", _after_scan, mutates_args=())
_before_op.register_fake(_empty_operands)
_after_op.register_fake(lambda x, *_: x.new_empty(x.shape))
