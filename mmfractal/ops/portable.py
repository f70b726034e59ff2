"""The scan in plain PyTorch operators, in O(log L) rounds: it runs on any device."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mmfractal.utils.tracing import fixed_in_trace

from .autodiff import is_transformed
from .dispatch import is_traced
from .operands import Edges, Operands


def portable_scan(operands: Operands, order: Tensor, edges: Edges) -> Tensor:
    """Returns (b, L, E), in the operands' dtype."""
    if torch.is_grad_enabled() and not (is_traced() or _is_forward_transformed()):
        # Autograd would otherwise keep several (b, L, K, E, N) tensors for every block.
        return checkpoint(
            uncheckpointed_scan,
            order,
            edges,
            *operands,
            use_reentrant=False,
            preserve_rng_state=False,
        )
    return uncheckpointed_scan(order, edges, *operands)


def _is_forward_transformed() -> bool:
    """A block that is recomputed in a transformed backward pass must run as it first did."""
    return is_transformed() and torch._C._current_graph_task_id() == -1


def uncheckpointed_scan(order: Tensor, edges: Edges, *operands: Tensor) -> Tensor:
    u, delta, A, B, C, D, delta_bias, gamma = operands
    routes = order.shape[0]
    # One permutation of all (token, route) pairs: no index repeats, so its backward pass
    # adds nothing up and is deterministic.
    visit = (order.long().T * routes + torch.arange(routes, device=order.device)).flatten()

    def permute(x: Tensor, index: Tensor) -> Tensor:
        return x.flatten(1, 2).index_select(1, index).unflatten(1, (-1, routes))

    step = F.softplus(delta + delta_bias, threshold=40)
    # Channels go last, (b, L, K, N, E), so that elementwise operators vectorise along them.
    log_decay = permute(step, visit).unsqueeze(3) * A.transpose(1, 2)
    drive = permute(step * u.unsqueeze(2), visit).unsqueeze(3) * permute(B, visit).unsqueeze(4)
    states = _inject(_recurrence(log_decay, drive), log_decay, edges, gamma)
    y = (states * permute(C, visit).unsqueeze(4)).sum(3)
    # gamma needs a gradient even without edges, and A even for a single step.
    skip = D.sum(0) + 0 * (gamma + A[0, 0, 0])
    return permute(y, visit.argsort()).sum(2) + skip * u


def _recurrence(log_decay: Tensor, drive: Tensor) -> Tensor:
    """Solve h_t = exp(log_decay_t) h_{t-1} + drive_t along axis 1.

    Neighbouring steps merge into one, which halves the problem. Decays are only ever
    multiplied, never divided, so strong ones cannot overflow.
    """
    length = drive.shape[1]
    if length == 1:
        return drive
    if length % 2:
        log_decay, drive = (F.pad(x, (0, 0) * 3 + (0, 1)) for x in (log_decay, drive))
    log_even, log_odd = log_decay.unflatten(1, (-1, 2)).unbind(2)
    drive_even, drive_odd = drive.unflatten(1, (-1, 2)).unbind(2)
    odd = _recurrence(log_even + log_odd, torch.addcmul(drive_odd, log_odd.exp(), drive_even))
    before_even = F.pad(odd[:, :-1], (0, 0) * 3 + (1, 0))
    even = torch.addcmul(drive_even, log_even.exp(), before_even)
    states = torch.stack([even, odd], dim=2).flatten(1, 2)
    return states[:, :length] if length % 2 else states


def _inject(plain: Tensor, log_decay: Tensor, edges: Edges, gamma: Tensor) -> Tensor:
    """Add FHSC to the states of the plain scan.

    The recurrence is linear, so from one target to the next the two differ by a single
    value that only decays.
    """
    if not edges:
        return plain
    edges, (length,) = sorted(edges, key=lambda edge: edge[1]), fixed_in_trace(plain.shape[1])
    starts = [0, *(target for _, target in edges)]
    sizes = [stop - start for start, stop in pairwise([*starts, length])]
    plain_parts, log_parts = plain.split(sizes, dim=1), log_decay.split(sizes, dim=1)
    parts = [plain_parts[0]]
    excess = torch.zeros_like(plain_parts[0][:, :1])
    for (source, _), part, log_part in zip(edges, plain_parts[1:], log_parts[1:], strict=True):
        index = sum(start <= source for start in starts) - 1
        excess = excess + gamma * parts[index].narrow(1, source - starts[index], 1)
        decay = log_part.cumsum(1).exp()
        parts.append(torch.addcmul(part, decay, excess))
        excess = decay[:, -1:] * excess
    return torch.cat(parts, dim=1)
