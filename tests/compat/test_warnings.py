"""Only the warnings that a user cannot act on are hidden."""

import warnings

import pytest

from mmfractal.compat.additions import apply_additions


@pytest.mark.parametrize(
    ("sizes", "strides", "is_shown"),
    [([768, 1, 3, 3], [9, 1, 3, 1], False), ([768, 4, 3, 3], [36, 1, 12, 4], True)],
)
def test_ddp_warns_only_of_gradients_in_another_order(sizes, strides, is_shown):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always")
        apply_additions()
        warnings.warn(
            "Grad strides do not match bucket view strides. This may impair performance.\n"
            f"grad.sizes() = {sizes}, strides() = {strides}",
            stacklevel=1,
        )
    assert bool(shown) == is_shown
