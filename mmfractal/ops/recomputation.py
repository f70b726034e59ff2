"""Activation checkpointing that works with every back end and every kind of derivative."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.utils.checkpoint import checkpoint

from .autodiff import is_transformed, refuse_transforms
from .backends import backend_setting, using_setting


def run_checkpointed(function: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """``function(*inputs)``, recomputed in the backward pass where that is possible."""
    # torch.func forbids the hooks behind a checkpoint, and a recomputation would lack the tangents.
    if not torch.is_grad_enabled() or is_transformed() or torch.jit.is_tracing():
        return function(*inputs)
    if not torch.compiler.is_compiling():
        function = partial(_on_backend, backend_setting(), function)
    return checkpoint(function, *inputs, use_reentrant=False)


def _on_backend(setting: str, function: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """A recomputation must take the forward pass's path, also once ``using_backend`` has ended."""
    if setting not in ("portable", "reference"):
        refuse_transforms()  # of the backward pass alone
    with using_setting(setting), temporarily_clear_interpreter_stack():
        return function(*inputs)
