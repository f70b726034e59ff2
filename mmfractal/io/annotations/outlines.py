"""A mask as one polygon, for formats that hold no more."""

import cv2
import numpy as np
from scipy.spatial import KDTree


def single_polygon(pixels: np.ndarray) -> np.ndarray:
    """bool (H, W), not empty -> (N, 2) of x and y, along the pixels' edges.

    Further parts and holes are joined on by a line that is walked there and back.
    """
    left, top, width, height = cv2.boundingRect(values := np.ascontiguousarray(pixels, np.uint8))
    # OpenCV's contours join pixels' centres. At twice the size, each is next to one corner.
    doubled = values[top : top + height, left : left + width].repeat(2, 0).repeat(2, 1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    whole, *rings = sorted(((ring[:, 0] + 1) // 2 for ring in contours), key=len, reverse=True)
    for ring in rings:
        distances, nearest = KDTree(whole).query(ring)
        entry = int(distances.argmin())
        exit_, loop = nearest[entry], np.roll(ring, -entry, 0)
        whole = np.concatenate([whole[: exit_ + 1], loop, loop[:1], whole[exit_:]])
    return whole[(whole != np.roll(whole, 1, 0)).any(1)] + (left, top)
