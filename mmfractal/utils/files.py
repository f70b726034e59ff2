"""Writing files so that an interruption never leaves one that looks complete."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which takes the place of ``path`` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    start = os.fsencode(path.name)[:240].decode(errors="ignore")  # a name has at most 255 bytes
    scratch = path.with_name(f".{start}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
