"""When a kernel may be called directly, rather than as a ``torch.library`` operator."""

import torch
from torch import Tensor, nn


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_unobserved(*tensors: Tensor) -> bool:
    """Whether nothing would see the operator: no autograd, tracer, transform or tensor subclass.

    Between matrix products the dispatcher's Python runs from a cold cache, and takes as long as a
    small scan.
    """
    return (
        not (is_traced() or torch.is_grad_enabled() or torch._C._len_torch_dispatch_stack())
        and not torch._C._are_functorch_transforms_active()
        and all(type(x) in (Tensor, nn.Parameter) for x in tensors)
    )
