"""The kernels give first derivatives in reverse mode. This keeps every other kind from them.

A ``torch.library`` operator silently drops a tangent, and an unconnected gradient silently has no
derivative, so neither may be left to PyTorch.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.autograd import forward_ad

from mmfractal.errors import UserError

#: Why no kernel runs while ``is_transformed``.
TRANSFORMS_UNSUPPORTED = "the kernels support neither torch.func nor forward-mode differentiation"
_REMEDY = (
    "Run the forward pass on the portable back end: set MMFRACTAL_BACKEND=portable, or use "
    '`with mmfractal.ops.using_backend("portable"):`.'
)


@torch.compiler.assume_constant_result
def is_transformed() -> bool:
    """Whether this runs inside a ``torch.func`` transform or a ``forward_ad.dual_level``."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def is_transformed_gradient(grad: Tensor) -> bool:
    """``is_grads_batched`` and ``vectorize`` use an older vmap, which shows only in the tensor."""
    return is_transformed() or torch._C._functorch.is_legacy_batchedtensor(grad)


def as_lists(table: Tensor) -> list[list[int]]:
    """``tolist`` of int (rows, columns). In older PyTorch that fails under ``torch.func.grad``."""
    return [[int(x) for x in row] for row in table] if is_transformed() else table.tolist()


def refuse_transforms() -> None:
    if is_transformed():
        raise UserError(f"Cannot use a compiled back end here: {TRANSFORMS_UNSUPPORTED}. {_REMEDY}")


def refuse_transformed_gradient(grad: Tensor) -> None:
    if is_transformed_gradient(grad):
        raise UserError(
            f"The kernels' backward pass takes no batch of gradients and no tangents. {_REMEDY}"
        )


def refuse_second_derivative(*_: Any) -> NoReturn:
    """The autograd formula of a backward operator. ``create_graph=True`` alone does not call it."""
    raise UserError(f"The kernels have no second derivative (double backward). {_REMEDY}")
