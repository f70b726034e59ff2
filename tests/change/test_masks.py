import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image

from mmfractal.errors import UserError
from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.utils import limits

from .geotiff import save_geotiff
from .synthetic import save

ROWS, COLUMNS = np.mgrid[:90, :120]
MASK = ((ROWS - 30) ** 2 + (COLUMNS - 37) ** 2 < 400) | ((ROWS > 60) & (COLUMNS > 76))
MASK = MASK.astype(np.uint8)
WHITE = MASK * 255
OPAQUE = np.full_like(MASK, 255)


def with_palette(indexes, *colours):
    image = Image.fromarray(indexes)
    image.putpalette([channel for colour in colours for channel in colour])
    return image


FORMS = {
    "0-1.png": MASK,
    "0-255.PNG": WHITE,
    "0-255.bmp": WHITE,
    "0-255.gif": WHITE,
    "1-bit.png": MASK.astype(bool),
    "1-bit.tif": MASK.astype(bool),
    "16-bit-1.png": MASK.astype(np.uint16),
    "16-bit-255.png": WHITE.astype(np.uint16),
    "16-bit-65535.png": MASK.astype(np.uint16) * 65535,
    "16-bit-65535.TIFF": MASK.astype(np.uint16) * 65535,
    "float.tif": MASK.astype(np.float32),
    "palette.png": with_palette(MASK, (0, 0, 0), (255, 255, 255)),
    "palette-white-first.png": with_palette(1 - MASK, (255, 255, 255), (0, 0, 0)),
    "palette-white-first.tif": with_palette(1 - MASK, (255, 255, 255), (0, 0, 0)),
    "palette-maroon.png": with_palette(MASK * 2, (0, 0, 0), (0, 128, 0), (128, 0, 0)),
    "palette-grey.png": with_palette(MASK, (0, 0, 0), (100, 100, 100)),
    "rgb.png": np.dstack([WHITE] * 3),
    "rgb-0-1.png": np.dstack([MASK] * 3),
    "rgb.tif": np.dstack([WHITE] * 3),
    "blue.png": np.dstack([0 * MASK, 0 * MASK, WHITE]),
    "rgba.png": np.dstack([WHITE] * 3 + [OPAQUE]),
    "rgba.tif": np.dstack([WHITE] * 3 + [OPAQUE]),
    "grey-alpha.png": np.dstack([WHITE, OPAQUE]),
    "white-on-transparent.png": np.dstack([OPAQUE] * 3 + [WHITE]),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_array(tmp_path, name):
    loaded = load_binary_mask(save(FORMS[name], tmp_path / name))
    assert loaded.dtype == np.uint8
    np.testing.assert_array_equal(loaded, MASK)


def test_16_bit_colour_keeps_its_ones(tmp_path):
    cv2.imwrite(str(tmp_path / "m.png"), np.dstack([MASK.astype(np.uint16)] * 3))
    np.testing.assert_array_equal(load_binary_mask(tmp_path / "m.png"), MASK)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
@pytest.mark.parametrize("value", [0, 255])
def test_a_uniform_mask(tmp_path, value, suffix):
    loaded = load_binary_mask(save(np.full((9, 9), value, np.uint8), tmp_path / f"m.{suffix}"))
    np.testing.assert_array_equal(loaded, np.full((9, 9), value // 255))


@pytest.mark.parametrize("quality", [30, 75, 95, 100])
@pytest.mark.parametrize("colour", [(255, 255, 255), (255, 0, 0)])
def test_jpeg(tmp_path, quality, colour):
    path = save(MASK[..., None] * np.uint8(colour), tmp_path / "m.jpg", quality=quality)
    wrong = (load_binary_mask(path) != MASK).sum()
    assert wrong == 0 if quality > 75 else wrong < 0.01 * MASK.sum()


@pytest.mark.parametrize("quality", [50, 100])
def test_a_jpeg_saved_again_as_png(tmp_path, quality):
    with Image.open(save(WHITE, tmp_path / "m.jpg", quality=quality)) as image:
        np.testing.assert_array_equal(load_binary_mask(save(image, tmp_path / "m.png")), MASK)


@pytest.mark.parametrize("method", ["BOX", "BILINEAR", "LANCZOS"])
@pytest.mark.parametrize("size", [(60, 45), (77, 50), (240, 180), (960, 720)])
def test_soft_edges_are_thresholded_at_half(tmp_path, method, size):
    soft = np.asarray(Image.fromarray(WHITE).resize(size, Image.Resampling[method]))
    forms = {"8.png": soft, "16.png": soft * np.uint16(257), "float.tif": np.float32(soft / 255)}
    for name, values in forms.items():
        np.testing.assert_array_equal(load_binary_mask(save(values, tmp_path / name)), soft >= 128)


def test_real_masks_survive_jpeg_and_resizing(shared, tmp_path):
    paths = sorted((shared / "data/LEVIR-CD-256/label").iterdir())
    assert len(paths) == 11
    for path in paths:
        with Image.open(path) as image:
            lossy = load_binary_mask(save(image, tmp_path / "m.jpg", quality=75))
            np.testing.assert_array_equal(lossy, np.asarray(image) // 255)
            for method in (Image.Resampling.BOX, Image.Resampling.BICUBIC):
                half = image.resize((128, 128), method)
                loaded = load_binary_mask(save(half, tmp_path / "m.png"))
                np.testing.assert_array_equal(loaded, np.asarray(half) >= 128)


def test_0_1_and_255_need_the_option(tmp_path):
    values = MASK.copy()
    values[:3] = 255
    path = save(values, tmp_path / "three.png")
    with pytest.raises(UserError, match=r"three\.png holds 0, 1, 255.*ignore_255=True"):
        load_binary_mask(path)
    np.testing.assert_array_equal(load_binary_mask(path, ignore_255=True), values)


@pytest.mark.parametrize(
    "values", [(0, 1, 2), (0, 2), (0, 128, 255), (0, 1, 2, 255), (0, 240, 255), (0, 85, 170, 255)]
)
@pytest.mark.parametrize("side", [1, 20])
def test_several_classes_are_refused(tmp_path, values, side):
    cells = np.random.default_rng(0).choice(np.uint8(values), (12, 12))
    path = save(cells.repeat(side, 0).repeat(side, 1), tmp_path / "classes.png")
    with pytest.raises(UserError, match=rf"classes\.png.* {', '.join(map(str, values))}\."):
        load_binary_mask(path)


THIRD_CLASS = np.where((ROWS < 16) & (COLUMNS > 100), 2, MASK).astype(np.uint8)
REFUSED = {
    "palette.png": (with_palette(THIRD_CLASS, (0, 0, 0), (128, 0, 0), (0, 128, 0)), "0, 128, 0"),
    "no-black.png": (with_palette(MASK, (68, 1, 84), (253, 231, 37)), "68, 1, 84"),
    "classes.jpg": (np.uint8([0, 255, 120])[THIRD_CLASS], "not one of two classes"),
    "instances.png": ((ROWS // 9 * 10 + COLUMNS // 12).astype(np.uint16) * MASK, "values 0, 11"),
    "0-1.jpg": (MASK, "as a PNG"),
    "photo.png": (np.random.default_rng(0).integers(0, 256, (40, 40), np.uint8), "two classes"),
    "black-on-transparent.png": (np.dstack([0 * MASK] * 3 + [WHITE]), "white on black"),
    "negative.tif": (MASK.astype(np.float32) - (ROWS < 5), "values -1.0, 0.0, 1.0"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_other_refusals(tmp_path, name):
    values, cause = REFUSED[name]
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        load_binary_mask(save(values, tmp_path / name))


@pytest.mark.parametrize("name", ["m.png", "m.tif"])
def test_missing_and_damaged_files(tmp_path, name):
    with pytest.raises(UserError, match=f"{name} is missing"):
        load_binary_mask(tmp_path / name)
    path = save(WHITE, tmp_path / name)
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(UserError, match=f"Cannot read.*{name}"):
        load_binary_mask(path)


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECODED_PIXELS", MASK.size - 1)
    for name in ("m.png", "m.tif"):
        with pytest.raises(UserError, match="120x90 pixels"):
            load_binary_mask(save(WHITE, tmp_path / name))


@pytest.mark.parametrize("nodata", [0, 255])
def test_a_class_value_declared_as_no_data_stays_a_class(tmp_path, nodata):
    path = save_geotiff(WHITE, tmp_path / "m.tif", nodata=nodata)
    np.testing.assert_array_equal(load_binary_mask(path), MASK)


@pytest.mark.parametrize("nodata", [-9999, np.nan])
def test_other_no_data_is_ignored(tmp_path, nodata):
    values = np.where(ROWS < 20, nodata, MASK.astype(np.float32))
    path = save_geotiff(values, tmp_path / "m.tif", nodata=nodata)
    np.testing.assert_array_equal(load_binary_mask(path), MASK * (ROWS >= 20))
    np.testing.assert_array_equal(load_binary_mask(path, True), np.where(ROWS < 20, 255, MASK))


def test_a_tiff_in_which_zero_is_white(tmp_path):
    path = save_geotiff(1 - MASK, tmp_path / "m.tif", nbits=1, photometric="miniswhite")
    with rasterio.open(path) as file:
        assert file.read(1)[0, 0] == 1
    np.testing.assert_array_equal(load_binary_mask(path), MASK)
