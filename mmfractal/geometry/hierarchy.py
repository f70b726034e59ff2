"""What the paper derives from the curve's base-4 recursion: skip edges and hierarchy levels."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from operator import index
from typing import Any

import numpy as np
import torch

from mmfractal.errors import UserError

from .cache import forget_everywhere

EdgeRule = Callable[[int], Any]


def _check_length(length: int) -> None:
    if length < 1:
        raise ValueError(f"A sequence needs at least one step, got length {length}.")


def _spine_edges(length: int) -> list[tuple[int, int]]:
    edges = []
    while length >= 4:
        edges.append((length // 8, 7 * length // 8))
        length //= 4
    return edges


def _random_edges(length: int) -> list[tuple[int, int]]:
    count = len(_spine_edges(length))
    # NumPy freezes RandomState's stream, and trained weights depend on these edges.
    generator = np.random.RandomState(0)
    source_of: dict[int, int] = {}
    while len(source_of) < count:
        source, target = sorted(generator.randint(length, size=2, dtype=np.int64).tolist())
        if source < target:
            source_of.setdefault(target, source)
    return [(source, target) for target, source in source_of.items()]


def _uniform_edges(length: int) -> list[tuple[int, int]]:
    count = len(_spine_edges(length))
    return list(pairwise(stop * (length - 1) // max(count, 1) for stop in range(count + 1)))


_RULES: dict[str, EdgeRule] = {
    "hilbert": _spine_edges,
    "random": _random_edges,
    "uniform": _uniform_edges,
}
#: The built-in rules.
EDGE_RULES = tuple(_RULES)


def register_edge_rule(name: str) -> Callable[[EdgeRule], EdgeRule]:
    """Decorates a function of the sequence's length, so that ``fhsc=name`` takes its edges.

    The function returns (source step, target step) pairs, the same for the same length. Sources
    precede their targets, and targets are distinct. A later registration replaces it.
    """
    if not isinstance(name, str) or not name or name in EDGE_RULES:
        raise UserError(f'Write @register_edge_rule("mine"), with a new name; got {name!r}.')

    def register(function: EdgeRule) -> EdgeRule:
        is_replaced, _RULES[name] = name in _RULES, function
        if is_replaced:
            edge_pairs.cache_clear()
            forget_everywhere(name)
        return function

    return register


def check_edges(edges: Sequence[Sequence[int]], length: int) -> None:
    for source, target in edges:
        if not 0 <= source < target < length:
            raise ValueError(
                f"edges need 0 <= source < target < {length}, got ({source}, {target})."
            )
    if len({target for _, target in edges}) < len(edges):
        raise ValueError("edges must have distinct targets.")


def edge_rule_names() -> tuple[str, ...]:
    """The built-in rules, and those registered so far."""
    return tuple(_RULES)


def check_edge_rule(name: str) -> None:
    if name not in edge_rule_names():
        raise UserError(
            f"Unknown fhsc {name!r}; choose from the edge rules {', '.join(_RULES)}, or None. For "
            f"a rule of your own, import the module with its @register_edge_rule first, or name "
            f"that module in the config's custom_imports."
        )


@lru_cache(maxsize=256)
def edge_pairs(length: int, rule: str | None) -> Sequence[tuple[int, int]]:
    """``skip_edges`` as plain integers."""
    if rule is None:
        return ()
    check_edge_rule(rule)
    _check_length(length)
    try:
        edges = tuple((index(source), index(target)) for source, target in _RULES[rule](length))
        check_edges(edges, length)  # the kernels index memory with them
    except Exception as error:  # the function may be the user's, and raise anything
        raise UserError(
            f"The edge rule {rule!r} must return (source, target) pairs of integers. On {length} "
            f"steps it failed with {type(error).__name__}: {error}"
        ) from error
    return edges


def skip_edges(length: int, rule: str = "hilbert") -> torch.Tensor:
    """FHSC edges as (source step, target step): int64 (M, 2).

    Sources precede their targets, and targets are distinct. A built-in rule gives
    floor(log4(length)) edges.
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
