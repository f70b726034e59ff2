"""Decoding ordinary images."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from mmfractal.errors import UserError
from mmfractal.utils.limits import MAX_DECODED_PIXELS, check_decodable

from .failures import naming

_TIFF_SIGNATURES = (b"II", b"MM")
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below the largest phone photos
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_DECODED_PIXELS)
# Image editors write more metadata than its limit for one chunk.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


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
                    return cv2.cvtColor(np.asarray(header.convert("RGB")), cv2.COLOR_RGB2BGR)
        except UserError:
            raise
        except (OSError, ValueError):  # OpenCV reads more kinds of TIFF, and skips metadata
            if content.startswith(b"\x89PNG"):
                check_decodable(path, *struct.unpack(">II", content[16:24]))
            if content.startswith(_TIFF_SIGNATURES):
                check_decodable(path, *_tiff_size(content))
        encoded = np.frombuffer(content, np.uint8)
        image = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
        if image is None:
            if (stored := cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)) is None:
                raise ValueError("not an image")
            raise UserError(
                f"The image {path} holds {stored.dtype} values. Save it with 8 or 16 bits."
            )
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
