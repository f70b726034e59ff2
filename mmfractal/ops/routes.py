"""The paths that a scan follows, and their division into chunks for the kernels."""

import math
import operator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mmfractal.geometry import route_orders
from mmfractal.geometry.cache import GridCache, Tensors
from mmfractal.geometry.hierarchy import edge_pairs

from .autodiff import as_lists
from .gpu_tables import order_on_gpu
from .operands import Edges

#: Of the backbone: the curve, that of the transposed grid, and the reverse of each.
ROUTES = 4


def plan_chunks(length: int, edges: Edges, chunk_length: int) -> Tensor:
    """Cut after every edge's source, before its target, and every ``chunk_length`` steps.

    Returns:
        int32 (chunks, 4): the ``ScanChunk`` table of ``kernels/include/scan_interface.h``.
        It uses one slot for each distinct source, so at most ``len(edges)``.
    """
    sources, targets = np.array(edges, dtype=np.int64).reshape(-1, 2).T
    starts = np.unique(np.concatenate([np.arange(0, length, chunk_length), sources + 1, targets]))
    chunks = np.full((len(starts), 4), -1, dtype=np.int32)
    chunks[:, 0] = starts
    chunks[:, 1] = np.append(starts[1:], length)
    kept, slots = np.unique(sources, return_inverse=True)
    chunks[np.searchsorted(starts, kept + 1), 2] = np.arange(len(kept))
    chunks[np.searchsorted(starts, targets), 3] = slots
    return torch.from_numpy(chunks)


def plan_groups(chunks: Tensor) -> Tensor:
    """Join chunks into about sqrt(chunks) groups, so that no edge ends inside one.

    Returns:
        int32 (groups, 4): as ``chunks``, but with starts and stops that count chunks.
    """
    table = chunks.numpy()
    regular = np.arange(0, len(table), math.isqrt(len(table)))
    starts = np.union1d(regular, np.flatnonzero(table[:, 2:].max(axis=1) >= 0))
    groups = table[starts]
    groups[:, 0] = starts
    groups[:, 1] = np.append(starts[1:], len(table))
    return torch.from_numpy(groups)


def _plan(length: int, edges: Edges, chunk_length: int) -> Tensors:
    chunks = plan_chunks(length, edges, chunk_length)
    return chunks, plan_groups(chunks)


@dataclass(frozen=True)
class ExplicitRoutes:
    """Routes that the caller spelled out, already checked."""

    token_order: Tensor
    edge_steps: Tensor

    def order(self, device: torch.device) -> Tensor:
        return self.token_order.to(device, torch.int32).contiguous()

    def edges(self) -> Edges:
        return as_lists(self.edge_steps)

    def chunks(self, device: torch.device, chunk_length: int) -> Tensors:
        tables = _plan(self.token_order.shape[1], self.edges(), chunk_length)
        return tuple(table.to(device) for table in tables)


@dataclass(frozen=True)
class GridRoutes:
    """The backbone's four routes over a grid, served from caches."""

    curve: str
    rule: str | None
    height: int
    width: int

    def order(self, device: torch.device) -> Tensor:
        return _orders.get(device, self.curve, self.height, self.width)[0]

    def edges(self) -> Edges:
        return _constant_edges(operator.index(self.height * self.width), self.rule)

    def chunks(self, device: torch.device, chunk_length: int) -> Tensors:
        return _chunks.get(device, self.height * self.width, self.rule, chunk_length)


class SequenceRoutes(GridRoutes):
    """One route, through tokens that are already in order."""

    def __init__(self, rule: str | None, length: int) -> None:
        super().__init__("raster", rule, 1, length)

    def order(self, device: torch.device) -> Tensor:
        return super().order(device)[:1]


@torch.compiler.assume_constant_result
def _constant_edges(length: int, rule: str | None) -> Edges:
    return edge_pairs(length, rule)


_orders = GridCache(
    lambda curve, height, width: (route_orders(curve, height, width).int(),),
    build_on_gpu=order_on_gpu,
)
_chunks = GridCache(
    lambda length, rule, chunk_length: _plan(length, edge_pairs(length, rule), chunk_length)
)
