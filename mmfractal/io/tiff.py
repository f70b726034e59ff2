"""What Pillow and OpenCV do not tell of a TIFF."""

import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import ImageFileDirectory_v2 as Tags

from .failures import import_rasterio
from .orientation import QUARTER_TURNS, upright

SIGNATURES = (b"II", b"MM")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_GEO_TAGS = {33922, 34264}  # tie points, and a transformation


def read_tags(stream: BinaryIO) -> Tags:
    """Also of the files whose pixels Pillow does not know."""
    start = stream.read(16)
    tags = Tags(start[: 16 if b"+" in start[2:4] else 8])  # + marks BigTIFF
    stream.seek(tags.next)
    tags.load(stream)
    if Tag.ImageWidth not in tags or Tag.ImageLength not in tags:
        raise ValueError("its TIFF directory is missing, as in a file that was cut short")
    return tags


def upright_size(tags: Tags) -> tuple[int, int]:
    """(width, height)."""
    size = tags[Tag.ImageWidth], tags[Tag.ImageLength]
    return size[::-1] if tags.get(Tag.Orientation) in QUARTER_TURNS else size


def bits_of(tags: Tags) -> int:
    return int(np.max(tags.get(Tag.BitsPerSample, 1)))


def needs_gdal(tags: Tags) -> bool:
    """Whether it has over 8 bits, in a layout whose values OpenCV would change without a word."""
    bits, bands = bits_of(tags), tags.get(Tag.SamplesPerPixel, 1)
    meaning = tags.get(Tag.PhotometricInterpretation)
    if bits <= 8 or bands > 4 or meaning not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return False
    is_grey = meaning == _BLACK_IS_ZERO and bands == 1
    is_interleaved_rgb = meaning == _RGB and tags.get(Tag.PlanarConfiguration, 1) == 1
    return bool(bits % 16) or not (is_grey or is_interleaved_rgb)


def read_with_gdal(content: bytes, tags: Tags, ends: tuple[float, float] | None) -> np.ndarray:
    """Upright (H, W, 1 or 3) values, grey or BGR. The lower of their scale's ``ends`` is black."""
    rasterio = import_rasterio("This kind of TIFF")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.MemoryFile(content) as file, file.open(driver="GTiff") as dataset:
            bands = dataset.read([3, 2, 1] if dataset.count > 2 else [1])
    if tags.get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
        bands = np.float32(sum(ends)) - bands if ends else 2 ** bits_of(tags) - 1 - bands
    return upright(np.moveaxis(bands, 0, 2), tags.get(Tag.Orientation, 1))


def is_geotiff(path: Path) -> bool:
    """Whether its tags place it on the ground. An unreadable file is not."""
    with suppress(OSError, SyntaxError, ValueError, struct.error), path.open("rb") as file:
        return file.peek().startswith(SIGNATURES) and not _GEO_TAGS.isdisjoint(read_tags(file))
    return False
