"""Every reader turns a file as Pillow's ``exif_transpose`` does."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.io.class_maps import read_stored_mask
from mmfractal.io.images import image_size, load_image
from mmfractal.io.rasters import open_raster

SHAPE = np.kron(np.array([[255, 0, 0], [255, 255, 0]], np.uint8), np.ones((8, 8), np.uint8))
EXACT = {"jpg": {"quality": 100}, "webp": {"lossless": True}, "avif": {"quality": 100}}
MODES = {
    "jpg": "L RGB CMYK",
    "png": "1 L LA P RGB RGBA I;16",
    "tif": "1 L LA P RGB RGBA CMYK I;16",
    "webp": "RGB RGBA",
    "avif": "L RGB RGBA",
}


def assert_turned(path, is_class_map):
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes())))
    expected = np.asarray(expected.convert("L")) > 127
    assert image_size(path) == expected.shape
    with open_raster(path) as raster:
        found = [load_image(path)[..., 0], raster.read()[..., 0], load_binary_mask(path)]
    for values in found + ([read_stored_mask(path).numbers] if is_class_map else []):
        np.testing.assert_array_equal(values > values.max() / 2, expected)


@pytest.mark.parametrize(
    ("suffix", "mode"), [(suffix, mode) for suffix in MODES for mode in MODES[suffix].split()]
)
def test_each_orientation(tmp_path, suffix, mode):
    if f".{suffix}" not in Image.registered_extensions():
        pytest.skip("This Pillow cannot write the format")
    deep = Image.fromarray(SHAPE * np.uint16(257))
    image = deep if mode == "I;16" else Image.fromarray(SHAPE).convert(mode)
    for orientation in range(1, 9):
        (exif := Image.Exif())[274] = orientation
        image.save(path := tmp_path / f"a.{suffix}", exif=exif, **EXACT.get(suffix, {}))
        assert_turned(path, is_class_map=suffix != "jpg" and mode != "CMYK")


def test_a_tag_in_xmp_alone(tmp_path):
    (notes := PngInfo()).add_itxt("XML:com.adobe.xmp", '<x tiff:Orientation="6"/>')
    Image.fromarray(SHAPE).save(tmp_path / "a.png", pnginfo=notes)
    assert image_size(tmp_path / "a.png") == SHAPE.T.shape
    assert_turned(tmp_path / "a.png", is_class_map=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_damaged_metadata_leaves_the_pixels_as_stored(tmp_path, suffix):
    Image.fromarray(SHAPE).save(path := tmp_path / f"a.{suffix}", exif=b"Exif\0\0damaged!!!")
    np.testing.assert_array_equal(load_image(path)[..., 0] > 127, SHAPE > 127)
