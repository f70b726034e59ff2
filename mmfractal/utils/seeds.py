"""Seeds that belong to an image, and not to its place in a run."""

import hashlib
from pathlib import Path


def seed_for(seed: int, image: str | Path, *setting: object) -> int:
    """From the image's folder and name: neither its place in the set nor the root counts."""
    path = Path(image)
    key = repr((seed, path.parent.name, path.stem, *setting))
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:4], "little")
