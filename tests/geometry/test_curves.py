import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmfractal.geometry import CURVES, curve_order, route_orders, structure_distortion


def moves(order, width):
    return (order // width).diff().abs(), (order % width).diff().abs()


def is_permutation(order):
    return order.dtype == torch.int64 and torch.equal(order.sort().values, torch.arange(len(order)))


@pytest.mark.parametrize(
    ("curve", "reported"),
    [
        ("raster", [0, 3.1, 56.2, 56.2]),
        ("local", [0, 3.1, 43.8, 93.8]),
        ("hilbert", [62.5, 100, 100, 100]),
    ],
)
def test_table_one_of_the_paper(curve, reported):
    scores = structure_distortion(curve_order(curve, 8, 8), 8)
    shares = [100 * (scores < limit).double().mean().item() for limit in (1.3, 1.5, 1.9, 2.5)]
    assert [round(share, 1) for share in shares] == reported


def test_distortion_averages_over_the_neighbours_that_exist():
    assert structure_distortion(torch.arange(4), 4).tolist() == [1.5, 4 / 3, 4 / 3, 1.5]
    assert structure_distortion(torch.arange(1), 1).tolist() == [0]


def test_hilbert_is_a_continuous_permutation_of_every_grid():
    grids = [(height, width) for height in range(1, 65) for width in range(1, 65)]
    for height, width in [*grids, (200, 336), (336, 200)]:
        order = curve_order("hilbert", height, width)
        assert len(order) == height * width and is_permutation(order) and order[0] == 0
        down, across = moves(order, width)
        assert (down <= 1).all() and (across <= 1).all(), (height, width)
        diagonals = int((down + across == 2).sum())
        assert diagonals <= (width % 2 == 1 and height % 2 == 0), (height, width)


@pytest.mark.parametrize("bits", range(1, 7))
def test_hilbert_is_the_classic_curve_on_powers_of_two(bits):
    # The Lindenmayer system of the curve, drawn by a turtle.
    program = "A"
    for _ in range(bits):
        program = program.translate({ord("A"): "+BF-AFA-FB+", ord("B"): "-AF+BFB+FA-"})
    points, heading = [0j], 1
    for symbol in program:
        heading *= {"+": 1j, "-": -1j}.get(symbol, 1)
        if symbol == "F":
            points.append(points[-1] + heading)
    side = 2**bits
    assert curve_order("hilbert", side, side).tolist() == [p.imag * side + p.real for p in points]


@pytest.mark.parametrize(("height", "width"), [(4, 16), (16, 4), (200, 336), (336, 200)])
def test_hilbert_runs_along_the_width(height, width):
    assert curve_order("hilbert", height, width)[-1] == width - 1


def test_the_four_routes_differ_on_non_square_grids():
    grids = [(h, w) for h in range(2, 33) for w in range(2, 33) if h != w]
    for height, width in [*grids, (200, 336)]:
        assert len(set(map(tuple, route_orders("hilbert", height, width).tolist()))) == 4


def test_raster_routes_are_vmambas():
    rows, columns = [0, 1, 2, 3, 4, 5], [0, 3, 1, 4, 2, 5]
    assert route_orders("raster", 2, 3).tolist() == [rows, columns, rows[::-1], columns[::-1]]


@given(st.sampled_from(CURVES), st.integers(1, 100), st.integers(1, 100))
def test_every_curve_is_a_permutation(curve, height, width):
    for order in route_orders(curve, height, width):
        assert len(order) == height * width and is_permutation(order)


@pytest.mark.parametrize(
    ("curve", "height", "width", "expected"),
    [
        ("zigzag", 3, 2, [0, 1, 3, 2, 4, 5]),
        ("z_order", 3, 4, [0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 10, 11]),
        ("local", 2, 6, [0, 1, 2, 3, 6, 7, 8, 9, 4, 5, 10, 11]),
    ],
)
def test_simple_curves(curve, height, width, expected):
    assert curve_order(curve, height, width).tolist() == expected


@pytest.mark.parametrize(
    ("curve", "last_row"),
    [
        ("coil", [24, 25, 26, 27, 28, 29, 78, 79, 80]),
        ("meurthe", [20, 21, 26, 27, 28, 29, 74, 75, 80]),
    ],
)
def test_serpentine_curves(curve, last_row):
    assert curve_order(curve, 9, 9).argsort()[-9:].tolist() == last_row
    square = curve_order(curve, 27, 27)
    assert (sum(moves(square, 27)) == 1).all()
    inside = [i // 27 * 20 + i % 27 for i in square.tolist() if i // 27 < 7 and i % 27 < 20]
    assert curve_order(curve, 7, 20).tolist() == inside


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"peano.*hilbert"):
        curve_order("peano", 4, 4)
    with pytest.raises(ValueError, match="0x4"):
        curve_order("hilbert", 0, 4)
