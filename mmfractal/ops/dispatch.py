"""When a kernel may take the place of PyTorch's layers, or be called without an operator."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from .autodiff import is_transformed
from .backends import cpu_kernel, select_backend


def is_traced() -> bool:
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_compiled_in_place() -> bool:
    """Whether ``torch.compile`` is tracing. An exported program may move to another device."""
    return torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting()


def are_plain_tensors(*tensors: Tensor) -> bool:
    return all(type(x) in (Tensor, nn.Parameter) for x in tensors)


def is_eager(*tensors: Tensor) -> bool:
    """Whether no tracer, transform or tensor subclass needs to see each operator."""
    return (
        not (is_traced() or torch._C._len_torch_dispatch_stack())
        and not is_transformed()
        and are_plain_tensors(*tensors)
    )


def is_unobserved(*tensors: Tensor) -> bool:
    """Whether autograd does not either, so that an operator can be skipped.

    Between matrix products the dispatcher's Python runs from a cold cache, and takes as long as a
    small scan.
    """
    return not torch.is_grad_enabled() and is_eager(*tensors)


def is_plain_cpu(*tensors: Tensor) -> bool:
    """Whether these are float32 in eager mode, on the ``cpu`` back end."""
    return is_eager(*tensors) and is_for_cpu_kernel(*tensors)


def is_for_cpu_kernel(*tensors: Tensor) -> bool:
    return (
        all(x.is_cpu and x.dtype == torch.float32 for x in tensors)
        and not torch.is_autocast_enabled("cpu")
        and select_backend(tensors[0].device) == "cpu"
    )


@torch.compiler.assume_constant_result
def has_wide_vectors() -> bool:
    """Without AVX2 or AVX-512, the platform's BLAS is faster than the CPU library's products."""
    return cpu_kernel().instruction_set != "baseline"


def shown_to_profiler(name: str) -> AbstractContextManager[object]:
    """For a direct call of a library, which PyTorch's profiler would not see."""
    is_profiled = not is_traced() and torch.autograd._profiler_enabled()
    return torch.profiler.record_function(name) if is_profiled else nullcontext()
