"""Colouring regions of a sample's picture."""

from typing import Any

import numpy as np
from matplotlib import colormaps

COLOURS = colormaps["tab20"](np.arange(20))


def paint(axes: Any, labels: np.ndarray, where: np.ndarray, shape: tuple[int, ...]) -> None:
    """Tint ``where`` (h, w) by ``labels`` (h, w), stretched over an image of ``shape``."""
    colours = COLOURS[labels % len(COLOURS)]
    colours[..., 3] = 0.45 * where
    axes.imshow(colours, extent=(-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5))
