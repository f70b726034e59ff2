"""The order of two dates, and files that must be read whole or refused by name."""

import os
import shutil

import numpy as np
import pytest
import rasterio

from mmfractal.errors import UserError
from mmfractal.io.dates import is_earlier
from mmfractal.io.images import load_image
from mmfractal.io.polygons import read_polygons
from mmfractal.io.scenes import open_scene
from tests.change.geotiff import UTM, save_geotiff
from tests.scenes.files import save_bands

from .sites import blobs, box, build, labels_of, noise, outlines, save_geojson, save_polygons


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("march_2019", "june_2024"),
        ("March 2019", "June 2019"),
        ("11-2019", "03-2024"),
        ("15-06-2019", "02-06-2024"),
        ("2019-03-12", "2019-12-03"),
        ("25.03.2019", "14.04.2019"),
        ("S2B_MSIL2A_20190615T100031_N0212", "S2A_MSIL2A_20190702T100031_N0212"),
        ("site33_2019", "site33_2024"),
        ("pre_flood", "post_flood"),
        ("t1", "t2"),
        ("2019_a", "2019_b"),
    ],
)
def test_names_that_give_an_order(earlier, later):
    assert (is_earlier(earlier, later), is_earlier(later, earlier)) == (True, False)


@pytest.mark.parametrize(
    "names", [("03-04-2019", "04-03-2019"), ("march", "june"), ("dry", "wet"), ("2019", "flood")]
)
def test_names_that_give_none(names):
    assert is_earlier(*names) is None


def test_dates_without_an_order_are_refused_with_the_option_that_gives_it(tmp_path):
    for seed, name in enumerate(("wet", "dry")):
        save_geotiff(noise(160, 200, seed=seed), tmp_path / f"{name}.tif")
    save_polygons(tmp_path / "changes.geojson", outlines(blobs()))
    with pytest.raises(UserError, match=r"dry\.tif.*scenes\.folders"):
        build(tmp_path)
    dataset = build(tmp_path, folders=["wet", "dry", "changes.geojson"])
    assert dataset.get_data_info(0)["img_path"].endswith("dry.tif")


def test_polygons_that_cannot_be_read_are_named(tmp_path):
    file = save_polygons(tmp_path / "a.shp", [box(n, n + 1, 0, 1) for n in range(9)])
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(UserError, match=r"a\.shp"):
        read_polygons(file)
    ring = [[0, 0], [1, 0], [1, 1], [0, 0]]
    sound = {"type": "Polygon", "coordinates": [ring]}
    assert len(read_polygons(save_geojson(tmp_path / "a.geojson", sound, None)).shapes) == 1
    for faulty in (
        sound | {"type": "Poligon"},
        sound | {"coordinates": [[list(map(str, point)) for point in ring]]},
        {"type": "MultiPolygon", "coordinates": [[ring], [[[2, None], *ring]]]},
    ):
        with pytest.raises(UserError, match=r"a\.geojson.*features 2"):
            read_polygons(save_geojson(tmp_path / "a.geojson", sound, faulty))


def test_a_stray_copy_of_a_band_is_named(tmp_path):
    save_bands(noise(8, 8, 3), tmp_path)
    band = min(tmp_path.iterdir())
    shutil.copy(band, band.with_stem(f"{band.stem} - Copy"))
    with pytest.raises(UserError, match="Copy"), open_scene(tmp_path):
        pass


@pytest.mark.parametrize(("suffix", "driver"), [("", "ENVI"), (".dat", "ENVI"), (".gtif", "GTiff")])
def test_scenes_with_other_suffixes_are_found(tmp_path, suffix, driver):
    for date in ("before", "after"):
        (path := tmp_path / date / f"site{suffix}").parent.mkdir()
        with rasterio.open(path, "w", driver, 200, 160, 4, dtype="uint16", **UTM) as file:
            file.write(noise(160, 200).transpose(2, 0, 1))
    save_geotiff(blobs(), tmp_path / "masks/site.tif")
    np.testing.assert_array_equal(labels_of(build(tmp_path, hold_out=0)), blobs())


def test_reading_a_geotiff_as_a_photo_prints_nothing(tmp_path, capfd):
    load_image(save_geotiff(np.zeros((8, 8, 3), np.uint8), tmp_path / "a.tif"))
    assert capfd.readouterr().err == ""
