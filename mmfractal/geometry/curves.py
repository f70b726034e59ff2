"""Orders in which a scan visits the tokens of a grid."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from mmfractal.errors import UserError, listing

from .cache import forget_everywhere

Indices = NDArray[np.int64]
Curve = TypeVar("Curve", bound=Callable[[int, int], Any])

_LOCAL_WINDOW = 4


def _raster(height: int, width: int) -> Indices:
    return np.arange(height * width, dtype=np.int64)


def _zigzag(height: int, width: int) -> Indices:
    grid = _raster(height, width).reshape(height, width)
    grid[1::2] = grid[1::2, ::-1].copy()
    return grid.ravel()


def _local(height: int, width: int) -> Indices:
    rows, columns = np.ogrid[:height, :width]
    window = rows // _LOCAL_WINDOW * width + columns // _LOCAL_WINDOW
    return np.argsort(window, axis=None, kind="stable")


def _z_order(height: int, width: int) -> Indices:
    def spread_bits(count: int) -> Indices:
        bits = np.arange(count.bit_length())
        return ((np.arange(count)[:, None] >> bits & 1) << 2 * bits).sum(axis=1)

    code = 2 * spread_bits(height)[:, None] + spread_bits(width)
    return np.argsort(code, axis=None, kind="stable")


def _even_half(side: int) -> int:
    """Half of a side, made even where possible: even parts can be crossed in unit steps."""
    half = side // 2
    return half + 1 if half % 2 and side > 2 else half


def _hilbert(height: int, width: int) -> Indices:
    # A grid has few distinct sub-rectangles, so remembering them makes the recursion cheap.
    @cache
    def fill(length: int, depth: int, along: int, across: int) -> Indices:
        """Offsets from a corner of a path that ends ``length - 1`` cells away.

        ``along`` and ``across`` are the index strides of the rectangle's two axes.
        """
        if depth == 1:
            return along * np.arange(length, dtype=np.int64)
        if length == 1:
            return across * np.arange(depth, dtype=np.int64)
        if 2 * length > 3 * depth:
            head = _even_half(length)
            parts = [
                fill(head, depth, along, across),
                fill(length - head, depth, along, across) + head * along,
            ]
        else:
            rise, left = _even_half(depth), length // 2
            far_corner = (length - 1) * along + (rise - 1) * across
            parts = [
                fill(rise, left, across, along),
                fill(length, depth - rise, along, across) + rise * across,
                far_corner - fill(rise, length - left, across, along),
            ]
        return np.concatenate(parts)

    order = fill(width, height, 1, width)
    fill.cache_clear()  # the recursive closure would otherwise wait for the garbage collector
    return order


def _serpentine(code: str, height: int, width: int) -> Indices:
    """A Peano-type curve. Digit i of ``code`` says whether the i-th ninth is transposed."""
    x = y = np.zeros(1, dtype=np.int32)
    side = 1
    while side < max(height, width):
        is_last = 3 * side >= max(height, width)
        xs, ys = [], []
        for ninth, digit in enumerate(code):
            column, row = divmod(ninth, 3)
            row = 2 - row if column == 1 else row
            if is_last and (column * side >= width or row * side >= height):
                continue
            part_x, part_y = (y, x) if digit == "1" else (x, y)
            xs.append((side - 1 - part_x if row == 1 else part_x) + column * side)
            ys.append((side - 1 - part_y if column == 1 else part_y) + row * side)
        x, y, side = np.concatenate(xs), np.concatenate(ys), 3 * side
    inside = (x < width) & (y < height)
    return y[inside].astype(np.int64) * width + x[inside]


_BUILDERS: dict[str, Callable[[int, int], Indices]] = {
    "hilbert": _hilbert,
    "raster": _raster,
    "local": _local,
    "zigzag": _zigzag,
    "z_order": _z_order,
    "coil": partial(_serpentine, "111111111"),
    "meurthe": partial(_serpentine, "110110110"),
}
#: The built-in curves.
CURVES = tuple(_BUILDERS)
# A grid and its transpose take one each.
_REMEMBERED_ORDERS = 128


def register_curve(name: str) -> Callable[[Curve], Curve]:
    """Decorates a function of (height, width), so that ``curve=name`` scans in its order.

    The function returns what ``curve_order`` does, as a tensor, an array or a list, and the same
    for the same grid. A later registration of ``name`` replaces it, also in existing models.
    """
    if not isinstance(name, str) or not name:
        raise UserError(f'A curve needs a name, as in @register_curve("mine"); got {name!r}.')
    if name in CURVES:
        raise UserError(f"The curve {name!r} is built in, and stays as it is. Choose another name.")

    def register(function: Curve) -> Curve:
        checked = lru_cache(_REMEMBERED_ORDERS)(partial(_checked_order, name, function))
        is_replaced = name in _BUILDERS
        _BUILDERS[name] = lambda height, width: checked(height, width).copy()
        if is_replaced:
            forget_everywhere(name)
        return function

    return register


def _checked_order(name: str, function: Curve, height: int, width: int) -> Indices:
    """The kernels index memory with an order, and trust it."""
    subject, length = f"The curve {name!r}, on a {height}x{width} grid,", height * width
    try:
        given = function(height, width)
        order = given.numpy(force=True) if isinstance(given, torch.Tensor) else np.asarray(given)
    except Exception as error:  # the function is the user's, and may raise anything
        raise UserError(f"{subject} failed with {type(error).__name__}: {error}") from error
    if order.shape != (length,):
        fault = f"has shape {order.shape}" if order.ndim else f"is {given!r}"
    elif order.dtype.kind not in "iu":
        fault = f"has dtype {order.dtype}"
    elif not np.array_equal(np.sort(order), np.arange(length)):
        fault = f"leaves out {listing(np.setdiff1d(np.arange(length), order))}"
    else:
        return order.astype(np.int64)
    raise UserError(
        f"{subject} gave an order that {fault}. Return a flat sequence of integers that holds "
        f"each of 0 to {length - 1} once: row * width + column, for each step."
    )


def curve_names() -> tuple[str, ...]:
    """The built-in curves, and those registered so far."""
    return tuple(_BUILDERS)


def check_curve(name: str) -> None:
    if name not in curve_names():
        raise UserError(
            f"Unknown curve {name!r}; choose from {', '.join(curve_names())}. For a curve of your "
            f"own, import the module with its @register_curve first, or name that module in the "
            f"config's custom_imports."
        )


def curve_order(name: str, height: int, width: int) -> torch.Tensor:
    """Row-major index of the token visited at each step: int64 (H*W,)."""
    return torch.from_numpy(_order(name, height, width))


def _order(name: str, height: int, width: int) -> Indices:
    check_curve(name)
    if height < 1 or width < 1:
        raise ValueError(f"A grid needs at least one token, got {height}x{width}.")
    return _BUILDERS[name](int(height), int(width))


def route_orders(name: str, height: int, width: int) -> torch.Tensor:
    """The curve, the curve of the transposed grid, and the reverse of each: int64 (4, H*W)."""
    direct = _order(name, height, width)
    token_of_transposed = _raster(height, width).reshape(height, width).T.ravel()
    transposed = token_of_transposed[_order(name, width, height)]
    return torch.from_numpy(np.stack([direct, transposed, direct[::-1], transposed[::-1]]))
