"""Removing or rearranging parts of an (H, W, 3) image whose sides the patches divide."""

import math
from fractions import Fraction

import numpy as np


def _exact(share: float) -> Fraction:
    """As it was typed: 0.7 * 10 must not round down to 6."""
    return Fraction(share).limit_denominator(10**6)


def _without(image: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    """``dropped`` is bool (rows, columns, patch, patch)."""
    return image * ~dropped.swapaxes(1, 2).reshape(*image.shape[:2], 1)


def drop_patches(image: np.ndarray, seed: int, patch: int, share: float) -> np.ndarray:
    """Blacken floor(share * N) of the N patches, at random."""
    grid = image.shape[0] // patch, image.shape[1] // patch
    ranks = np.random.default_rng(seed).permutation(math.prod(grid)).reshape(*grid, 1, 1)
    dropped = ranks < int(_exact(share) * ranks.size)
    return _without(image, np.broadcast_to(dropped, (*grid, patch, patch)))


def scanline_counts(mode: str, patches: int, pixels: int, intensity: float) -> np.ndarray:
    """(patches,): how many pixels each patch loses, in the order of the scan."""
    steps, (above, below) = np.arange(patches), _exact(intensity).as_integer_ratio()
    if mode == "sequential":
        return pixels * (steps < patches * above // below)
    if mode == "ramp":
        return pixels * above * (steps + 1) // (below * patches)
    half = max(patches // 2, 1)
    heights = np.where(steps < half, steps + 1, patches - steps)
    return np.minimum(pixels * above * heights // (below * half), pixels)


def drop_scanline(
    image: np.ndarray, seed: int, mode: str, direction: str, patch: int, intensity: float
) -> np.ndarray:
    """``down`` is row-major and ``right`` column-major; ``up`` and ``left`` are their reverses."""
    rows, columns = image.shape[0] // patch, image.shape[1] // patch
    counts = scanline_counts(mode, rows * columns, patch**2, intensity)
    counts = counts[::-1] if direction in ("left", "up") else counts
    by_rows = direction in ("down", "up")
    counts = counts.reshape(rows, columns) if by_rows else counts.reshape(columns, rows).T
    ranks = np.random.default_rng(seed).permuted(
        np.tile(np.arange(patch**2), (rows, columns, 1)), axis=2
    )
    return _without(image, (ranks < counts[..., None]).reshape(rows, columns, patch, patch))


def shuffle_tiles(image: np.ndarray, seed: int, rows: int, columns: int) -> np.ndarray:
    tile = image.shape[0] // rows, image.shape[1] // columns
    tiles = image.reshape(rows, tile[0], columns, tile[1], 3).swapaxes(1, 2).reshape(-1, *tile, 3)
    shuffled = np.random.default_rng(seed).permutation(tiles)
    return shuffled.reshape(rows, columns, *tile, 3).swapaxes(1, 2).reshape(image.shape)
