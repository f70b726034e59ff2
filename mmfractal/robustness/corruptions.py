"""Common corruptions, seeded, and their released folders."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmfractal.errors import UserError
from mmfractal.io.folders import existing_folder

MIN_SIDE = 32
_WITH_OWN_GENERATOR = ("impulse_noise", "glass_blur")


def corruption_library() -> Any:
    try:
        import imagecorruptions
    except ImportError as error:
        raise UserError(
            f"Corruptions need a package: pip install imagecorruptions-imaug. ({error})"
        ) from error
    return imagecorruptions


def corrupt(
    image: np.ndarray, seed: int, name: str, severity: int, jpeg: bool = False
) -> np.ndarray:
    """uint8 RGB (H, W, 3) in, and out. ``jpeg`` adds the released sets' JPEG step."""
    if min(image.shape[:2]) < MIN_SIDE:
        raise UserError(
            f"Corruptions need at least {MIN_SIDE} pixels a side, got {image.shape[:2]}."
        )
    np.random.seed(seed)
    options = {"seed": seed} if name in _WITH_OWN_GENERATOR else {}
    corrupted = corruption_library().corrupt(np.ascontiguousarray(image), severity, name, **options)
    if not jpeg:
        return corrupted
    Image.fromarray(corrupted).save(saved := io.BytesIO(), "JPEG")
    return np.array(Image.open(saved))


def released_folder(root: str | Path, name: str, severity: int) -> Path:
    """``<corruption>/<severity>``, also inside the folder of the archive that it came in."""
    root, inner = existing_folder(root, "Correct it in --corrupted."), f"{name}/{severity}"
    found = next((path for pattern in (inner, f"*/{inner}") for path in root.glob(pattern)), None)
    if found is None:
        raise UserError(f"{root} has no {inner}. Unpack it, or set the protocol's corruptions.")
    return found
