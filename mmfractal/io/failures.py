"""One message for a file that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from mmfractal.errors import UserError
from mmfractal.utils.limits import MAX_DECODED_PIXELS, TILING


@contextmanager
def naming(path: str | Path, kind: str) -> Iterator[None]:
    """Turn a failure to read ``path`` into one message that names it."""
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError as error:
        raise UserError(f"The {kind} {path} is missing.") from error
    except Image.DecompressionBombError as error:
        raise UserError(
            f"The {kind} {path} is too large: at most {MAX_DECODED_PIXELS:,} pixels are decoded "
            f"at once. {TILING}"
        ) from error
    except Exception as error:  # each decoder has its own exceptions
        cause = error.strerror if isinstance(error, OSError) else None
        raise UserError(
            f"Cannot read the {kind} {path}: {cause or 'it is damaged or of an unknown format'}. "
            f"Replace or remove it."
        ) from error
