"""Orders in which a scan visits the tokens of a grid."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray

Indices = NDArray[np.int64]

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
CURVES = tuple(_BUILDERS)


def curve_order(name: str, height: int, width: int) -> torch.Tensor:
    """Row-major index of the token visited at each step: int64 (H*W,)."""
    if name not in _BUILDERS:
        raise ValueError(f"Unknown curve {name!r}; choose from {', '.join(CURVES)}.")
    if height < 1 or width < 1:
        raise ValueError(f"A grid needs at least one token, got {height}x{width}.")
    return torch.from_numpy(_BUILDERS[name](int(height), int(width)))


def route_orders(name: str, height: int, width: int) -> torch.Tensor:
    """The curve, the curve of the transposed grid, and the reverse of each: int64 (4, H*W)."""
    direct = curve_order(name, height, width).numpy()
    token_of_transposed = _raster(height, width).reshape(height, width).T.ravel()
    transposed = token_of_transposed[curve_order(name, width, height).numpy()]
    return torch.from_numpy(np.stack([direct, transposed, direct[::-1], transposed[::-1]]))
