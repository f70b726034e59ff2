import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmfractal.geometry import EDGE_RULES, hierarchy_levels, skip_edges


def test_edges_of_64_steps():
    assert skip_edges(64).tolist() == [[8, 56], [2, 14], [0, 3]]
    assert skip_edges(64, "uniform").tolist() == [[0, 21], [21, 42], [42, 63]]
    # Trained weights depend on these, so they must never change.
    assert skip_edges(64, "random").tolist() == [[44, 47], [0, 53], [3, 59]]


@pytest.mark.parametrize("rule", EDGE_RULES)
@given(length=st.integers(1, 70) | st.integers(1, 200_000))
def test_edges_point_forward_to_distinct_targets(rule, length):
    edges = skip_edges(length, rule)
    assert edges.dtype == torch.int64
    assert edges.shape == ((length.bit_length() - 1) // 2, 2)
    assert all(0 <= source < target < length for source, target in edges.tolist())
    assert len(edges[:, 1].unique()) == len(edges)


def test_levels_follow_equation_six():
    expected = [0] + [max(n for n in range(9) if i % 4**n == 0) for i in range(1, 1025)]
    assert hierarchy_levels(1025).tolist() == expected


def test_unknown_rule():
    with pytest.raises(ValueError, match=r"spiral.*uniform"):
        skip_edges(64, "spiral")
