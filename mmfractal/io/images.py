"""Decoding ordinary images."""

import io
import struct
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, PngImagePlugin

from mmfractal.errors import UserError
from mmfractal.utils.limits import MAX_DECODED_PIXELS, check_decodable

from . import tiff
from .depth import ImageRange as ImageRange
from .depth import check_depth, checked_range, levels_of
from .failures import import_rasterio as import_rasterio
from .failures import read_errors
from .orientation import QUARTER_TURNS, orientation_of, upright

_PNG_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below the largest phone photos
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_DECODED_PIXELS)
# Image editors write more metadata than its limit for one chunk.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
# OpenCV warns of each geographic tag at each read.
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)


class _Undecodable(ValueError):
    """OpenCV gave no image."""


@contextmanager
def open_header(path: str | Path) -> Iterator[Image.Image]:
    """Pillow's image, not yet decoded, and small enough to be."""
    # Given a name, Pillow maps an uncompressed TIFF into memory, and scrambles one that is turned.
    with Path(path).open("rb") as file:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(file)
        with image:
            check_decodable(path, *image.size)
            yield image


def decode_upright(content: bytes, header: Image.Image | None, flags: int) -> np.ndarray:
    """What OpenCV decodes, turned as Pillow would: OpenCV misses the tags of some formats."""
    is_tiff = content.startswith(tiff.SIGNATURES)  # which OpenCV always turns
    values = cv2.imdecode(
        np.frombuffer(content, np.uint8),
        flags if header is None or is_tiff else flags | cv2.IMREAD_IGNORE_ORIENTATION,
    )
    if values is None:
        if header is not None:
            header.load()  # raises with the cause, which OpenCV does not give
        raise _Undecodable("OpenCV cannot decode it. Save it as PNG, JPEG or TIFF")
    if header is None or is_tiff:
        return values
    # To look for a PNG's metadata, Pillow would decode it all again.
    is_bare = header.format == "PNG" and not any(mark in content for mark in _PNG_METADATA)
    return values if is_bare else upright(values, orientation_of(header))


def load_image(path: str | Path, image_range: Sequence[float] | None = None) -> np.ndarray:
    """uint8 (H, W, 3) in BGR order, turned as its EXIF orientation says.

    Args:
        image_range: the values that become 0 and 255, if the file has more than 8 bits. By
            default, 16-bit values keep their high byte, and a file that this leaves black is
            refused.
    """
    image_range = checked_range(image_range)
    with read_errors(path, "image"), ExitStack() as stack:
        content = Path(path).read_bytes()
        try:
            header = stack.enter_context(open_header(path))
        except UserError:
            raise
        except (OSError, ValueError):  # OpenCV reads more kinds of TIFF, and skips metadata
            if content.startswith(b"\x89PNG") and len(content) >= 24:
                check_decodable(path, *struct.unpack(">II", content[16:24]))
            if content.startswith(tiff.SIGNATURES):
                check_decodable(path, *tiff.upright_size(tiff.read_tags(io.BytesIO(content))))
            with suppress(_Undecodable):
                return _eight_bits(path, content, None, image_range)
            raise
        return _eight_bits(path, content, header, image_range)


def _eight_bits(
    path: str | Path, content: bytes, header: Image.Image | None, image_range: ImageRange | None
) -> np.ndarray:
    if (values := _deep_values(content, header, image_range)) is not None:
        check_depth(path, values, values.dtype, image_range)
        image = np.nan_to_num(levels_of(values, image_range), copy=False).astype(np.uint8)
        return image if image.shape[2] == 3 else image.repeat(3, axis=2)
    if header is not None and header.format == "TIFF" and header.mode in ("RGBA", "LA"):
        # OpenCV multiplies these by their alpha.
        return cv2.cvtColor(np.asarray(header.convert("RGB")), cv2.COLOR_RGB2BGR)
    return decode_upright(content, header, cv2.IMREAD_COLOR)


def _may_be_deep(file: BinaryIO) -> bool:
    """By its header. The values of JPEG, WebP and AVIF fill their depth, whichever it is."""
    start = file.read(32)
    file.seek(0)
    if start.startswith(tiff.SIGNATURES):
        return tiff.bits_of(tiff.read_tags(file)) > 8
    if start.startswith(b"\x89PNG"):
        return start[24:25] == b"\x10"
    return not (start.startswith((b"\xff\xd8", b"RIFF", b"BM", b"GIF")) or start[4:8] == b"ftyp")


def _deep_values(
    content: bytes, header: Image.Image | None, image_range: ImageRange | None
) -> np.ndarray | None:
    """(H, W, 1 or 3), grey or BGR, at the file's depth. None if that is at most 8 bits."""
    if not _may_be_deep(io.BytesIO(content)):
        return None
    if content.startswith(tiff.SIGNATURES) and tiff.needs_gdal(
        tags := tiff.read_tags(io.BytesIO(content))
    ):
        return tiff.read_with_gdal(content, tags, image_range)
    values = decode_upright(content, header, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    return np.atleast_3d(values) if values.itemsize > 1 else None


def deep_images(paths: Iterable[str]) -> Iterator[np.ndarray]:
    """The stored values of those that have over 8 bits. Unreadable files are passed over."""
    for path in paths:
        with suppress(UserError), read_errors(path, "image"), Path(path).open("rb") as file:
            if _may_be_deep(file):
                image_size(path)  # which refuses what is too large to decode
                file.seek(0)
                if (values := _deep_values(file.read(), None, None)) is not None:
                    yield values


def image_size(path: str | Path) -> tuple[int, int]:
    """The (height, width) that ``load_image`` gives, from the file's header."""
    with read_errors(path, "image"), Path(path).open("rb") as file:
        if file.peek().startswith(tiff.SIGNATURES):
            check_decodable(path, *(size := tiff.upright_size(tiff.read_tags(file))))
            return size[::-1]
        with open_header(path) as image:
            return image.size if orientation_of(image) in QUARTER_TURNS else image.size[::-1]


def is_turned(path: str | Path) -> bool:
    """Whether its EXIF tag turns or mirrors it. An unreadable file is not."""
    with suppress(OSError, ValueError), open_header(path) as image:
        # To look for a tag after a PNG's pixels, Pillow would decode them.
        if image.format != "PNG" or "exif" in image.info:
            return orientation_of(image) != 1
    return False


def decode(path: Path, kind: str) -> tuple[np.ndarray, Image.Image]:
    """(H, W, 1 to 4) grey or RGB, then perhaps alpha, at the file's depth; and its header."""
    with read_errors(path, kind), open_header(path) as header:
        # Pillow would narrow 16-bit colour to 8 bits.
        opaque = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        flags = cv2.IMREAD_UNCHANGED if header.has_transparency_data else opaque
        decoded = decode_upright(path.read_bytes(), header, flags)
    channels = np.atleast_3d(decoded)
    if channels.shape[2] == 4:
        return channels[..., [0, 3] if header.mode == "LA" else [2, 1, 0, 3]], header
    return channels[..., :1] if header.mode in ("1", "L") else channels[..., ::-1], header
