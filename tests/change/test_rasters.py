import sys

import cv2
import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal
from PIL import Image

from mmfractal.errors import UserError
from mmfractal.io.rasters import open_raster
from mmfractal.tasks.scenes.dates import open_dates

from .geotiff import from_origin, save_geotiff
from .synthetic import save


def values(bands, dtype=np.uint8, high=255):
    return np.random.default_rng(bands).uniform(1, high, (20, 30, bands)).astype(dtype)


def read(path):
    with open_raster(path) as raster:
        whole = raster.read()
        assert whole.dtype == np.float32
        assert whole.shape == (raster.height, raster.width, raster.bands)
        assert_array_equal(raster.read(slice(3, 11), slice(7, 19)), whole[3:11, 7:19])
    return whole


@pytest.mark.parametrize("bands", [1, 2, 3, 4, 13])
@pytest.mark.parametrize(("dtype", "high"), [("u1", 255), ("u2", 65535), ("i2", 9000), ("f4", 1.5)])
def test_geotiff_keeps_every_band_and_value(tmp_path, bands, dtype, high):
    stored = values(bands, dtype, high)
    assert_array_equal(read(save_geotiff(stored, tmp_path / "a.TIF")), stored)


@pytest.mark.parametrize("bands", [1, 3, 4])
@pytest.mark.parametrize(("dtype", "high"), [("u1", 255), ("u2", 65535)])
def test_png_keeps_every_band_and_value(tmp_path, bands, dtype, high):
    stored = values(bands, dtype, high)
    cv2.imwrite(str(tmp_path / "a.png"), stored[..., [2, 1, 0, 3][:bands] if bands > 1 else 0])
    assert_array_equal(read(tmp_path / "a.png"), stored)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_palette_is_read_by_colour(tmp_path, name):
    image = Image.fromarray(values(3)).quantize(50)
    assert_array_equal(read(save(image, tmp_path / name)), image.convert("RGB"))


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bands", [1, 3])
def test_transparency_is_no_data_and_no_band(tmp_path, name, bands):
    alpha = np.full((20, 30), 255, np.uint8)
    alpha[:5] = 0
    expected = values(bands).astype(float)
    expected[:5] = np.nan
    assert_array_equal(read(save(np.dstack([values(bands), alpha]), tmp_path / name)), expected)


def test_exif_orientation_is_followed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_array_equal(read(save(np.rot90(values(3)), tmp_path / "a.png", exif=exif)), values(3))


def test_zero_is_no_data_only_in_all_bands_at_once(tmp_path):
    stored = values(3, np.uint16)
    stored[0], stored[1, :, 2] = 0, 0
    expected = stored.astype(float)
    expected[0] = np.nan
    assert_array_equal(read(save_geotiff(stored, tmp_path / "a.tif", nodata=0)), expected)


def test_other_fillers_and_infinity_never_reach_the_model(tmp_path):
    stored = values(3, np.float32)
    stored[0], stored[1, :, 2], stored[2, 0, 0] = -9999, -9999, np.inf
    expected = np.where((stored < 0) | np.isinf(stored), np.nan, stored)
    assert_array_equal(read(save_geotiff(stored, tmp_path / "a.tif", nodata=-9999)), expected)


def test_a_mask_band_marks_no_data(tmp_path):
    path = save_geotiff(values(3), tmp_path / "a.tif")
    valid = values(1)[..., 0] > 100
    with rasterio.open(path, "r+") as file:
        file.write_mask(valid)
    assert_array_equal(read(path), np.where(valid[..., None], values(3), np.nan))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    path = save_geotiff(values(3), tmp_path / "a.tif")
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(UserError, match=r"a\.tif needs rasterio.*pip install rasterio"):
        read(path)
    assert_array_equal(read(save(values(3), tmp_path / "a.png")), values(3))


@pytest.mark.parametrize(
    ("array", "profile", "cause"),
    [
        (values(5), {}, "has 5"),
        (values(3), {"crs": "EPSG:32615"}, "EPSG:32615.*do not overlap"),
        (values(3), {"transform": from_origin(620_015, 3_350_000, 0.5, 0.5)}, "do not overlap"),
        (values(3), {"crs": None}, "only one has a CRS"),
    ],
)
def test_dates_that_differ_are_named(tmp_path, array, profile, cause):
    files = (
        save_geotiff(values(3), tmp_path / "a.tif"),
        save_geotiff(array, tmp_path / "b.tif", **profile),
    )
    with pytest.raises(UserError, match=rf"a\.tif.*b\.tif.*{cause}"), open_dates(files):
        pass


def test_only_one_date_is_georeferenced(tmp_path):
    files = save_geotiff(values(3), tmp_path / "a.tif"), save(values(3), tmp_path / "b.png")
    with pytest.raises(UserError, match=r"b\.png \(not georeferenced\)"), open_dates(files):
        pass


def test_rounding_in_a_transform_is_no_difference(tmp_path):
    nudged = from_origin(620_000 + 1e-6, 3_350_000, 0.5, 0.5)
    before = save_geotiff(values(3), tmp_path / "a.tif")
    after = save_geotiff(values(3) // 2, tmp_path / "b.tif", transform=nudged)
    with open_dates([before, after]) as pair:
        assert_array_equal(pair.read(), np.dstack([values(3), values(3) // 2]))


@pytest.mark.parametrize("rows", [0, 1])
def test_near_infrared_survives_in_a_tile_that_is_mostly_blank(tmp_path, rows):
    stored = values(4).clip(1, 254)
    stored[rows:] = 0
    expected = np.where(stored == 0, np.nan, stored)
    assert_array_equal(read(save_geotiff(stored, tmp_path / "a.tif", nodata=0)), expected)
