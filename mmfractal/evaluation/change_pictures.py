"""Pictures of predicted change."""

import numpy as np

from mmfractal.utils.moved import moved_names

__getattr__ = moved_names(__name__)

CHANGE = (255, 0, 255)
# Told apart with any kind of colour vision.
HIT, MISS, FALSE_ALARM = (255, 255, 255), (0, 114, 255), (255, 128, 0)


def _tint(picture: np.ndarray, where: np.ndarray, colour: tuple[int, ...], share: float) -> None:
    picture[where] = np.round(picture[where] * (1 - share) + np.multiply(colour, share))


def overlay(picture: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """``picture`` (h, w, 3), tinted where ``changed`` (h, w)."""
    picture = picture.copy()
    _tint(picture, changed, CHANGE, 0.45)
    return picture


def error_map(picture: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Hits, misses and false alarms of two (h, w) label maps, on a darkened ``picture``."""
    picture = picture // 2
    for actual, said, colour in ((1, 1, HIT), (1, 0, MISS), (0, 1, FALSE_ALARM)):
        picture[(truth == actual) & (predicted == said)] = colour
    return picture
