"""What the paper derives from the curve's base-4 recursion: skip edges and hierarchy levels."""

from itertools import pairwise

import numpy as np
import torch

EDGE_RULES = ("hilbert", "random", "uniform")


def _check_length(length: int) -> None:
    if length < 1:
        raise ValueError(f"A sequence needs at least one step, got length {length}.")


def _spine_edges(length: int) -> list[tuple[int, int]]:
    edges = []
    while length >= 4:
        edges.append((length // 8, 7 * length // 8))
        length //= 4
    return edges


def _random_edges(length: int, count: int) -> list[tuple[int, int]]:
    # NumPy freezes RandomState's stream, and trained weights depend on these edges.
    generator = np.random.RandomState(0)
    source_of: dict[int, int] = {}
    while len(source_of) < count:
        source, target = sorted(generator.randint(length, size=2, dtype=np.int64).tolist())
        if source < target:
            source_of.setdefault(target, source)
    return [(source, target) for target, source in source_of.items()]


def edge_pairs(length: int, rule: str) -> list[tuple[int, int]]:
    """``skip_edges`` as plain integers."""
    if rule not in EDGE_RULES:
        raise ValueError(f"Unknown edge rule {rule!r}; choose from {', '.join(EDGE_RULES)}.")
    _check_length(length)
    edges = _spine_edges(length)
    count = len(edges)
    if rule == "random":
        return _random_edges(length, count)
    if rule == "uniform" and count:
        return list(pairwise(stop * (length - 1) // count for stop in range(count + 1)))
    return edges


def skip_edges(length: int, rule: str = "hilbert") -> torch.Tensor:
    """FHSC edges as (source step, target step): int64 (M, 2), with M = floor(log4(length)).

    Sources precede their targets, and targets are distinct.
    """
    return torch.tensor(edge_pairs(length, rule), dtype=torch.int64).reshape(-1, 2)


def hierarchy_levels(length: int) -> torch.Tensor:
    """The largest l such that 4**l divides the step, and 0 at step 0 (equation 6): int64 (L,)."""
    _check_length(length)
    levels = np.zeros(length, dtype=np.int64)
    period = 4
    while period < length:
        levels[period::period] += 1
        period *= 4
    return torch.from_numpy(levels)
