"""One message for a file that cannot be read."""

import mimetypes
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from PIL import Image, UnidentifiedImageError

from mmfractal.errors import UserError
from mmfractal.utils.limits import MAX_DECODED_PIXELS, TILING

SAVE_AS_UTF8 = "Save it as UTF-8, not as UTF-16 or in a Windows code page."


def require_geo(purpose: str, *packages: str) -> None:
    """These come with the extra ``geo``."""
    for package in packages:
        try:
            import_module(package)
        except ImportError as error:
            raise UserError(
                f"{purpose} needs {package}: pip install {' '.join(packages)}."
            ) from error


def import_rasterio(purpose: str) -> Any:
    require_geo(purpose, "rasterio")
    return import_module("rasterio")


@contextmanager
def read_errors(path: str | Path, kind: str) -> Iterator[None]:
    """Turn a failure to read ``path`` into one message that names it, in the library's words."""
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
        raise UserError(f"Cannot read the {kind} {path}: {_cause(error, Path(path))}") from error


def _cause(error: BaseException, path: Path) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}."
    if path.is_file() and path.stat().st_size == 0:
        return "the file is empty."
    if isinstance(error, UnidentifiedImageError):
        return f"Pillow cannot identify its format. {_conversion(path)}"
    if isinstance(error, UnicodeDecodeError):
        line = error.object.count(b"\n", 0, error.start) + 1
        return f"{error}, on line {line}. {SAVE_AS_UTF8}"
    if isinstance(error, KeyError):
        return f"it lacks the entry {error}."
    if error.__cause__ and "See previous exception" in str(error):  # rasterio, of GDAL's error
        return _cause(error.__cause__, path)
    return f"{' '.join(str(error).split()).rstrip('.') or type(error).__name__}."


def _conversion(path: Path) -> str:
    if path.suffix.lower() == ".vrt":
        return "Only scenes may be VRTs. Write it as a GeoTIFF: rio convert IN.vrt OUT.tif"
    if path.suffix.lower() in (".heic", ".heif"):
        return "HEIC photos are not read. Export them as JPEG."
    if (mimetypes.guess_type(path.name)[0] or "").startswith("video/"):
        return "Videos are not read. Save its frames as images, and give their folder."
    return "If another program opens it, save it from there as PNG, JPEG or TIFF."
