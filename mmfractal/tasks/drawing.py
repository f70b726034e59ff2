"""Colouring the regions of a picture."""

from typing import Any

import numpy as np
from matplotlib import colormaps

COLOURS = colormaps["tab20"](np.arange(20))


def paint(axes: Any, labels: np.ndarray, where: np.ndarray, shape: tuple[int, ...]) -> None:
    """Tint ``where`` (h, w) by ``labels`` (h, w), stretched over an image of ``shape``."""
    colours = COLOURS[labels % len(COLOURS)]
    colours[..., 3] = 0.45 * where
    axes.imshow(colours, extent=(-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5))


# Told apart with any kind of colour vision.
HIT, MISS, FALSE_ALARM = (255, 255, 255), (0, 114, 255), (255, 128, 0)


def error_map(picture: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Hits, misses and false alarms of two (h, w) label maps, on a darkened ``picture``."""
    picture = picture // 2
    for actual, said, colour in ((1, 1, HIT), (1, 0, MISS), (0, 1, FALSE_ALARM)):
        picture[(truth == actual) & (predicted == said)] = colour
    return picture


ERROR_COLOURS = "hits white, misses blue, false alarms orange."
