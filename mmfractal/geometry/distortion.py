"""The paper's Structure Distortion Score."""

import torch


def structure_distortion(order: torch.Tensor, width: int, k: int = 2) -> torch.Tensor:
    """Mean grid distance from each step to those at most ``k`` steps away (equation 2).

    Args:
        order: (L,) row-major token of each step, on a grid ``width`` tokens wide.

    Returns:
        float64 (L,). Near the ends, the mean is over the neighbours that exist.
    """
    if order.ndim != 1 or width < 1 or k < 1:
        raise ValueError(
            f"Expected an order of shape (L,), width >= 1 and k >= 1; "
            f"got {tuple(order.shape)}, {width} and {k}."
        )
    points = torch.stack([order // width, order % width], dim=1).double()
    total, neighbours = points.new_zeros(2, len(order))
    for gap in range(1, k + 1):
        distance = (points[gap:] - points[:-gap]).norm(dim=1)
        for side in (slice(gap, None), slice(None, -gap)):
            total[side] += distance
            neighbours[side] += 1
    return total / neighbours.clamp(min=1)
