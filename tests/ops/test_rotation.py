import cmath

import pytest
import torch

from mmfractal.geometry import hierarchy_levels, rotary_angles, route_orders
from mmfractal.ops.rotation import rotate_factors


def test_scores_depend_on_relative_descriptors_only():
    height, width = 6, 9
    key, query = torch.randn(2, 6, dtype=torch.float64)
    factors = torch.cat([key, query]).expand(1, height * width, 4, 12)
    B, C = rotate_factors(factors, "fractal", "hilbert", (height, width))[0].chunk(2, dim=-1)
    products = (
        torch.view_as_complex(query.view(3, 2)) * torch.view_as_complex(key.view(3, 2)).conj()
    )
    levels = hierarchy_levels(height * width).tolist()
    for route, order in enumerate(route_orders("hilbert", height, width).tolist()):
        descriptors = {
            token: (token // width / height, token % width / width, level)
            for token, level in zip(order, levels, strict=True)
        }
        scores = (C[:, route] @ B[:, route].T).tolist()
        for i, at_i in descriptors.items():
            for j, at_j in descriptors.items():
                terms = zip(products.tolist(), at_i, at_j, strict=True)
                expected = sum((p * cmath.exp(1j * (a - b))).real for p, a, b in terms)
                assert scores[i][j] == pytest.approx(expected, abs=1e-12)


def test_larger_states_add_the_frequencies_of_equation_seven():
    token = route_orders("hilbert", 8, 16)[0, 48].item()
    row, column, level = token // 16 / 8, token % 16 / 16, 2
    thirds = [1, 10_000 ** (-2 / 6), 10_000 ** (-4 / 6)]
    expected = [row * f for f in thirds] + [column * f for f in thirds] + [level, level / 100]
    assert rotary_angles("fractal", "hilbert", 8, 16, 16)[token, 0].tolist() == pytest.approx(
        expected
    )


def test_2d_leaves_the_third_group_still():
    full, planar = (rotary_angles(mode, "hilbert", 5, 7, 12) for mode in ("fractal", "2d"))
    assert torch.equal(full[..., :4], planar[..., :4])
    assert full[..., 4:].any() and not planar[..., 4:].any()


def test_1d_turns_by_the_step():
    angles = rotary_angles("1d", "raster", 2, 3, 4)
    assert angles[:, 1, 0].tolist() == [0, 2, 4, 1, 3, 5]
    assert angles[:, 2, 1].tolist() == pytest.approx([0.05, 0.04, 0.03, 0.02, 0.01, 0])
