"""Calls a compiled scan library with PyTorch tensors."""

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from .abi import DTYPE_CODES, RoutedTensor, ScanGradients, ScanProblem, load_library
from .autodiff import refuse_transforms
from .operands import Operands, Routes, output_dtype


def empty_gradients(operands: Operands) -> Operands:
    """Uninitialised gradients, laid out as the kernels write them."""
    gradients = Operands(*(x.new_empty(x.shape) for x in operands))
    batch, length, routes, channels = operands.delta.shape
    # Route-major, as the step projection's batched matrix product wants it.
    route_major = gradients.delta.view(routes, batch, length, channels).permute(1, 2, 0, 3)
    return gradients._replace(delta=route_major)


def _contiguous_rows(x: Tensor) -> Tensor:
    return x if x.stride(-1) == 1 else x.contiguous()


def _resize_channels(operands: Operands, change: int) -> Operands:
    """Append channels of zeros, which add nothing to any result, or drop the last ones."""
    names = ("u", "delta", "D", "delta_bias")
    resized = {name: F.pad(getattr(operands, name), (0, change)) for name in names}
    return operands._replace(A=F.pad(operands.A, (0, 0, 0, change)), **resized)


def _problem_of(native: Operands) -> ScanProblem:
    problem = ScanProblem(
        *native.delta.shape,
        states=native.B.shape[3],
        decays=native.A.shape[2],
        dtype=DTYPE_CODES[native.u.dtype],
    )
    for name, x in native._asdict().items():
        setattr(problem, name, RoutedTensor.of(x) if x.ndim == 4 else x.data_ptr())
    return problem


class Kernel(ABC):
    """A library with the interface of ``kernels/include/scan_interface.h``."""

    #: The dtypes of ``u`` and ``delta`` that the library reads. Others are widened to float32.
    dtypes: tuple[torch.dtype, ...]
    #: The channels and the strides of ``u``, ``delta`` and ``grad_y`` must be multiples of this,
    channel_multiple = 1
    #: and their addresses of this. Other tensors are copied.
    alignment = 1

    def __init__(self, path: Path) -> None:
        self.library = load_library(path)
        #: The dtypes in which this kernel has matched the portable scan.
        self.checked: set[torch.dtype] = set()

    @abstractmethod
    def describe(self) -> str:
        """What a log should say about this kernel."""

    @abstractmethod
    def configure(self, problem: ScanProblem, device: torch.device) -> None:
        """Fill in the fields of ``problem`` that are particular to this library."""

    @classmethod
    def can_fuse(cls, channels: int, rank: int) -> bool:
        """Whether the library has the mixer's fusions at these sizes."""
        return True

    def on_device(self, device: torch.device) -> AbstractContextManager[object]:
        """The context in which the library is called."""
        return nullcontext()

    def native_dtype(self, u: Tensor, *others: Tensor) -> torch.dtype:
        """The dtype in which the library reads these tokens."""
        is_read = u.dtype in self.dtypes and all(x.dtype == u.dtype for x in others)
        return u.dtype if is_read else torch.float32

    def forward(self, operands: Operands, routes: Routes) -> Tensor:
        """Returns y, (b, L, E)."""
        native = self._native(operands)
        y = torch.empty_like(native.u, dtype=output_dtype(native.u))
        if len(y):
            self.launch(_problem_of(native), y.device, routes, y.data_ptr())
        if y.shape != operands.u.shape:
            y = y[..., : operands.u.shape[2]].clone(memory_format=torch.contiguous_format)
        return y.to(output_dtype(operands.u))

    def backward(self, operands: Operands, routes: Routes, grad_y: Tensor) -> Operands:
        """Returns the gradient of each operand."""
        native = self._native(operands)
        if padding := native.u.shape[2] - operands.u.shape[2]:
            grad_y = F.pad(grad_y, (0, padding))
        grad_y = self.aligned(grad_y.to(output_dtype(native.u)).contiguous())
        grads = empty_gradients(native)
        if len(grad_y):
            pointers = {name: x.data_ptr() for name, x in grads._asdict().items()}
            pointers |= {"y": grad_y.data_ptr(), "delta": RoutedTensor.of(grads.delta)}
            self.launch(_problem_of(native), grad_y.device, routes, ScanGradients(**pointers))
        else:
            grads = Operands(*(x.zero_() for x in grads))
        if padding:
            pairs = zip(empty_gradients(operands), _resize_channels(grads, -padding), strict=True)
            return Operands(*(result.copy_(grad) for result, grad in pairs))
        return Operands(*(grad.to(x.dtype) for grad, x in zip(grads, operands, strict=True)))

    def _native(self, operands: Operands) -> Operands:
        """The operands in the dtypes and layouts that the library reads; copies only if needed."""
        if padding := -operands.u.shape[2] % self.channel_multiple:
            operands = _resize_channels(operands, padding)
        u, delta, A, B, C, D, delta_bias, gamma = operands
        dtype = self.native_dtype(u, delta)
        u, delta = u.to(dtype), delta.to(dtype)
        A, D, delta_bias, gamma = (x.float().contiguous() for x in (A, D, delta_bias, gamma))
        delta, B, C = (_contiguous_rows(x) for x in (delta, B.float(), C.float()))
        u, delta = self.aligned(u.contiguous()), self.aligned(delta)
        return Operands(u, delta, A, B, C, D, delta_bias, gamma)

    def aligned(self, x: Tensor) -> Tensor:
        if x.data_ptr() % self.alignment or math.gcd(*x.stride()[:-1]) % self.channel_multiple:
            return x.clone(memory_format=torch.contiguous_format)
        return x

    def launch(
        self,
        problem: ScanProblem,
        device: torch.device,
        routes: Routes,
        outputs: int | ScanGradients,
    ) -> None:
        """The forward pass into the address ``outputs``, or else the backward pass."""
        refuse_transforms()  # an exported program calls its operators without choosing a back end
        library, backward = self.library, isinstance(outputs, ScanGradients)
        function = library.mmfractal_scan_backward if backward else library.mmfractal_scan_forward
        with self.on_device(device):
            self.configure(problem, device)
            order = routes.order(device)
            chunks, groups = routes.chunks(device, library.mmfractal_chunk_length(problem))
            problem.order, problem.slot_count = order.data_ptr(), len(routes.edges())
            problem.chunks, problem.chunk_count = chunks.data_ptr(), chunks.shape[0]
            problem.groups, problem.group_count = groups.data_ptr(), groups.shape[0]
            size = library.mmfractal_workspace_bytes(problem, backward)
            workspace = torch.empty(size, dtype=torch.uint8, device=device)
            if failure := function(problem, outputs, workspace.data_ptr()):
                raise RuntimeError(f"The scan kernel failed: {failure.decode()}.")
