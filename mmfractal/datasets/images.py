"""Finding and decoding ordinary images."""

import io
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import mmcv
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from mmfractal.errors import UserError, listing
from mmfractal.limits import MAX_DECODED_PIXELS, TILING, check_decodable

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif"),
    # OpenCV cannot decode these. Listing them gets them named rather than silently left out.
    *(".heic", ".heif"),
)
Sample = TypeVar("Sample")
_TIFF_SIGNATURES = (b"II", b"MM")
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below the largest phone photos
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_DECODED_PIXELS)
# Image editors write more metadata than its limit for one chunk.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


def is_stray(name: str) -> bool:
    """Whether a file or folder is one that operating systems and editors leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def existing_folder(path: str | Path) -> Path:
    folder = Path(path).expanduser()
    if not folder.is_dir():
        beside = subfolders(folder.parent) if folder.parent.is_dir() else []
        found = f" ({folder.parent} holds {listing(beside)})" if beside else ""
        raise UserError(f"There is no folder {folder}{found}. Point --data-root at your data.")
    return folder


def subfolders(folder: Path) -> list[str]:
    return sorted(e.name for e in os.scandir(folder) if e.is_dir() and not is_stray(e.name))


def find_images(folder: str | Path) -> list[Path]:
    """The images in ``folder`` and below it, sorted, whatever the case of their suffix."""
    found = []
    for parent, folders, files in os.walk(existing_folder(folder), followlinks=True):
        folders[:] = [name for name in folders if not is_stray(name)]
        names = (name for name in files if name.lower().endswith(IMAGE_SUFFIXES))
        found += [f"{parent}{os.sep}{name}" for name in names if not is_stray(name)]
    return [Path(path) for path in sorted(found)]


def evenly(samples: list[Sample], limit: int | None) -> list[Sample]:
    """At most ``limit`` of them, evenly spaced, so that sorted classes all get their share."""
    count = min(limit or len(samples), len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]


def read_lines(path: str | Path) -> list[str]:
    """The non-blank lines of a list file, stripped."""
    with naming(path, "list"):
        text = Path(path).read_text(encoding="utf-8-sig")
    return [line.strip() for line in text.splitlines() if line.strip()]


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


@contextmanager
def open_header(path: str | Path) -> Iterator[Image.Image]:
    """Pillow's image, not yet decoded, and small enough to be."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        image = Image.open(path)
    with image:
        check_decodable(path, *image.size)
        yield image


def load_image(path: str | Path) -> np.ndarray:
    """uint8 (H, W, 3) in BGR order, turned as its EXIF orientation says."""
    with naming(path, "image"):
        content = Path(path).read_bytes()
        try:
            with open_header(path) as header:
                # OpenCV multiplies these by their alpha.
                if header.format == "TIFF" and header.mode in ("RGBA", "LA"):
                    return mmcv.rgb2bgr(np.asarray(header.convert("RGB")))
        except UserError:
            raise
        except (OSError, ValueError):  # OpenCV reads more kinds of TIFF, and skips metadata
            if content.startswith(b"\x89PNG"):
                check_decodable(path, *struct.unpack(">II", content[16:24]))
            if content.startswith(_TIFF_SIGNATURES):
                check_decodable(path, *_tiff_size(content))
        image = mmcv.imfrombytes(content)
        if image is None:
            stored = mmcv.imfrombytes(content, "unchanged").dtype
            raise UserError(f"The image {path} holds {stored} values. Save it with 8 or 16 bits.")
    return image


def _tiff_size(content: bytes) -> tuple[int, int]:
    """(width, height)."""
    tags = ImageFileDirectory_v2(content[: 16 if b"+" in content[2:4] else 8])  # + marks BigTIFF
    (stream := io.BytesIO(content)).seek(tags.next)
    tags.load(stream)
    return tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]


def image_size(path: str | Path) -> tuple[int, int]:
    """The (height, width) that ``load_image`` gives, from the file's header."""
    with naming(path, "image"), open_header(path) as image:
        turned = image.format != "TIFF" and (
            image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        )
        return (image.width, image.height) if turned else (image.height, image.width)
