"""The scan as its definition reads: slow, and the oracle for every other back end."""

import torch
from torch import Tensor

from .autodiff import as_lists
from .operands import Edges, Operands


def reference_scan(operands: Operands, order: Tensor, edges: Edges) -> Tensor:
    """Loop over the steps of each route, in the operands' dtype. Returns (b, L, E)."""
    u, delta, A, B, C, D, delta_bias, gamma = operands
    source_of = {target: source for source, target in edges}
    y = 0 * gamma * torch.ones_like(u)  # gamma has a gradient even without edges
    for k, route in enumerate(as_lists(order)):
        step = torch.logaddexp(delta[:, :, k] + delta_bias[k], u.new_zeros(()))
        tokens = list(zip(*(x.unbind(1) for x in (u, step, B[:, :, k], C[:, :, k])), strict=True))
        h = u.new_zeros(u.shape[0], u.shape[2], B.shape[3])
        states: list[Tensor] = []
        outputs = {}
        for t, i in enumerate(route):
            u_i, step_i, B_i, C_i = tokens[i]
            if t in source_of:
                h = h + gamma * states[source_of[t]]
            h = torch.exp(step_i[..., None] * A[k]) * h + (step_i * u_i)[..., None] * B_i[:, None]
            states.append(h)
            outputs[i] = (C_i[:, None] * h).sum(-1)
        y = y + torch.stack([outputs[i] for i in range(len(route))], dim=1) + D[k] * u
    return y
