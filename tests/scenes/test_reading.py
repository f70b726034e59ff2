import numpy as np
import pytest
import rasterio
import rasterio.shutil
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio import Affine, warp
from rasterio.crs import CRS

from mmfractal.errors import UserError
from mmfractal.io import resampling
from mmfractal.io.band_files import is_band_folder
from mmfractal.io.filler import undeclared_filler
from mmfractal.io.grids import Grid
from mmfractal.io.rasters import GdalRaster
from mmfractal.io.resampling import on_grid
from mmfractal.io.scenes import Reading, find_scenes, open_scene
from mmfractal.tasks.scenes.dates import open_dates
from tests.change.geotiff import UTM, from_origin, save_geotiff

from .files import ground, place, save_bands, save_scaled, save_vrt, warped

GROUND = ground()
HOME = Grid(CRS.from_string(UTM["crs"]), UTM["transform"], 40, 60)


def read(source, **options):
    with open_scene(source, Reading(**options)) as scene:
        whole = scene.read()
        assert (whole.dtype, whole.shape) == ("f4", (scene.height, scene.width, scene.bands))
        assert_array_equal(scene.read(slice(3, 11), slice(7, 19)), whole[3:11, 7:19])
        assert scene.overview(20).shape == (14, 20, scene.bands)
        return whole, scene.grid


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.tif", "COG", {}),
        ("a.jp2", "JP2OpenJPEG", {"reversible": True, "quality": 100}),
        ("a.VRT", "VRT", {}),
        ("a.img", "HFA", {}),
        ("a.dat", "ENVI", {}),
        ("a.png", "PNG", {}),
    ],
)
def test_any_format_gives_the_same_values_and_place(tmp_path, name, driver, options):
    rasterio.shutil.copy(
        save_geotiff(GROUND, tmp_path / "s.tif"), tmp_path / name, driver, **options
    )
    values, grid = read(tmp_path / name)
    assert_array_equal(values, GROUND)
    assert HOME.offset_of(grid) == (0, 0)


@pytest.mark.parametrize(
    ("name", "world"), [("a.png", "a.pgw"), ("a.JPG", "a.JGW"), ("a.jpg", "a.wld")]
)
def test_a_world_file_places_a_picture_and_changes_no_pixel(tmp_path, name, world):
    Image.fromarray(GROUND.astype("u1")).save(tmp_path / name)
    plain, nowhere = read(tmp_path / name)
    (tmp_path / world).write_bytes(b"0.5\r\n0\r\n0\r\n-0.5\r\n620000.25\r\n3349999.75\r\n")
    values, grid = read(tmp_path / name)
    assert_array_equal(values, plain)
    assert (nowhere, grid.crs, grid.transform) == (None, None, UTM["transform"])
    (tmp_path / "a.prj").write_text(HOME.crs.to_wkt(version="WKT1_ESRI"), "utf-8-sig")
    assert read(tmp_path / name)[1].matches(HOME)


def test_a_vrt_may_mix_types(tmp_path):
    save_geotiff(GROUND[..., 0], tmp_path / "a.tif")
    save_geotiff(GROUND[..., 1] / np.float32(8), tmp_path / "b.tif")
    path = save_vrt(tmp_path / "s.vrt", ["a.tif", "b.tif"], kinds=["UInt16", "Float32"])
    assert_array_equal(read(path)[0], GROUND[..., :2] / [1, 8])


def test_bands_are_picked_by_number_or_name(tmp_path):
    path = save_geotiff(GROUND, tmp_path / "a.tif")
    with rasterio.open(path, "r+") as file:
        file.descriptions = ("B02", "B03", "nir")
    for source in (path, GROUND, save_bands(GROUND, tmp_path / "folder")):
        assert_array_equal(read(source, bands=[3, 1, 1])[0], GROUND[..., [2, 0, 0]])
    assert_array_equal(read(path, bands=["NIR", "B2"])[0], GROUND[..., [2, 0]])
    for band in (0, 4, "red"):
        with pytest.raises(UserError, match=rf"a\.tif has no band {band}.*B02, B03, nir"):
            read(path, bands=[band])


@pytest.mark.parametrize(
    "options",
    [{"bands": [1.5]}, {"no_data": "0"}, {"resolution": 0}, {"units": {"scale": [1]}}],
)
def test_wrong_options_are_named(options):
    with pytest.raises(UserError, match=next(iter(options))):
        Reading(**options)


def test_a_sentinel_2_product_is_read_at_its_finest(tmp_path):
    images = tmp_path / "S2A.SAFE/GRANULE/L2A_T14/IMG_DATA"
    slope = np.add.outer(np.arange(20.0), np.arange(30.0) * 3)
    for name, values in (("B02", GROUND[..., 0]), ("B08", GROUND[..., 1]), ("TCI", GROUND)):
        save_geotiff(values, images / f"R10m/T14_2024_{name}_10m.tif")
    for name, values in (("B02", slope * 0), ("B8A", slope), ("B11", slope * 2), ("SCL", slope)):
        save_geotiff(values, images / f"R20m/T14_2024_{name}_20m.tif", **place(size=1))
    assert find_scenes(tmp_path, is_band_folder) == [tmp_path / "S2A.SAFE"]
    values, grid = read(tmp_path / "S2A.SAFE")
    assert grid.matches(HOME)
    assert_array_equal(values[..., :2], GROUND[..., :2])
    # Bilinear interpolation of a plane is exact.
    plane = np.add.outer(np.arange(40) / 2 - 0.25, (np.arange(60) / 2 - 0.25) * 3)
    assert_allclose(values[1:-1, 1:-1, 2:], np.dstack([plane, plane * 2])[1:-1, 1:-1], 1e-6)
    assert not np.isnan(values).any()
    assert_array_equal(read(tmp_path / "S2A.SAFE", bands=["SCL", "B8"])[0], values[..., [2, 1]])
    with pytest.raises(UserError, match=r"TCI_10m\.tif has 3 bands"):
        read(tmp_path / "S2A.SAFE", bands=["TCI"])


def test_landsat_bands_count_up_without_their_extras(tmp_path):
    names = [f"LC08_L2SP_2024_T1_{name}" for name in ("ST_B10", "SR_B2", "QA_PIXEL")]
    save_bands(GROUND, tmp_path, names)
    Image.new("RGB", (9, 9)).save(tmp_path / "LC08_L2SP_2024_T1_thumb_small.jpeg")
    assert is_band_folder(tmp_path)
    assert_array_equal(read(tmp_path)[0], GROUND[..., [1, 0]])
    assert_array_equal(read(tmp_path, bands=["QA_PIXEL"])[0], GROUND[..., 2:])


def test_tiles_and_photos_are_not_bands(tmp_path):
    for index in (1, 2):
        save_geotiff(GROUND[..., 0], tmp_path / f"tiles/b{index}.tif", **place(right=30 * index))
        save_geotiff(GROUND, tmp_path / f"dates/b{index}.tif")
        Image.new("L", (9, 9)).save(tmp_path / f"b{index}.png")
    assert len(find_scenes(tmp_path, is_band_folder)) == 6
    with pytest.raises(UserError, match=r"b2\.tif.*b1\.tif.*do not cover one place"):
        read(tmp_path / "tiles")


def test_bands_that_differ_between_dates_are_named(tmp_path):
    dates = (
        save_bands(GROUND, tmp_path / "a"),
        save_bands(GROUND, tmp_path / "b", ("B02", "B03", "B08")),
    )
    with pytest.raises(UserError, match=r"a has .*B04.*b has .*B08"), open_dates(dates):
        pass


def test_dates_may_spell_their_bands_differently(tmp_path):
    after = save_bands(GROUND, tmp_path / "b", ("b2", "b3", "b4"))
    with open_dates([save_bands(GROUND, tmp_path / "a"), after]) as pair:
        assert np.array_equal(pair.read(), np.dstack([GROUND, GROUND]))


def other_grids():
    (x,), (y,) = warp.transform(UTM["crs"], "EPSG:32615", [620_005], [3_349_997])
    (lon,), (lat,) = warp.transform(UTM["crs"], "EPSG:4326", [619_995], [3_350_003])
    return [
        (UTM["crs"], place(3, -2)["transform"]),
        (UTM["crs"], place(3.2, -2.1)["transform"]),
        (UTM["crs"], Affine(0.28, -0.1, 620_000, -0.1, -0.28, 3_350_000)),
        ("EPSG:32615", from_origin(x, y, 0.4, 0.4)),
        ("EPSG:4326", from_origin(lon, lat, 4e-6, 4e-6)),
    ]


@pytest.mark.parametrize("method", ["nearest", "bilinear"])
@pytest.mark.parametrize(("crs", "transform"), other_grids())
def test_windows_on_another_grid_are_those_of_one_whole_warp(tmp_path, crs, transform, method):
    values = GROUND.copy()
    values[10:20, 20:30] = 0
    path = save_geotiff(values, tmp_path / "a.tif", nodata=0)
    expected = warped(path, crs, transform, (45, 70), method)
    assert 0.1 < np.isnan(expected).mean() < 0.8
    with open_scene(path) as scene:
        view = on_grid(scene, Grid(CRS.from_string(crs), transform, 45, 70), method)
        spans = [slice(0, 1), slice(1, 23), slice(23, None)]
        found = np.vstack([np.hstack([view.read(r, c) for c in spans]) for r in spans])
        assert np.isnan(view.overview(35)).mean() == pytest.approx(np.isnan(found).mean(), abs=0.05)
    # Rounding decides for a centre that lies on a pixel's edge.
    assert np.isclose(found, expected, 0, 1, equal_nan=True).mean() > 0.998


def test_a_coarser_grid_averages_in_bounded_memory(tmp_path, monkeypatch):
    path = save_geotiff(ground(400, 600), tmp_path / "a.tif")
    grid = Grid(HOME.crs, place(size=5)["transform"], 40, 60)
    read, sizes = GdalRaster.read, []
    monkeypatch.setattr(resampling, "_MOST_VALUES", 100_000)
    monkeypatch.setattr(GdalRaster, "read", lambda *a: sizes.append((v := read(*a)).size) or v)
    with open_scene(path) as scene:
        found = on_grid(scene, grid).read()
    assert max(sizes) <= 100_000
    assert_allclose(found, warped(path, grid.crs, grid.transform, (40, 60)), 1e-5)
    assert found.std() < 100  # of 720 in single pixels


def test_one_band_without_data_spoils_no_other(tmp_path):
    values = np.full((40, 60, 2), 7, np.float32)
    values[20, 30, 0] = np.nan
    with open_scene(save_geotiff(values, tmp_path / "a.tif")) as scene:
        found = on_grid(scene, Grid(HOME.crs, place(0.1, 0.1)["transform"], 40, 60)).read()
    found[20, 30, 0] = 7  # which GDAL may fill from its neighbours
    assert_allclose(found, 7, 1e-6)


@pytest.mark.parametrize("west", [179.99, -180.01])
def test_longitudes_past_the_antimeridian(tmp_path, west):
    degrees = {"crs": "EPSG:4326", "transform": from_origin(west, -16.99, 1 / 3000, 1 / 2000)}
    path = save_geotiff(GROUND, tmp_path / "a.tif", **degrees)
    (x,), (y,) = warp.transform("EPSG:4326", "EPSG:32760", [179.995], [-16.995])
    grid = Grid(CRS.from_epsg(32760), from_origin(x, y, 30, 30), 30, 30)
    with open_scene(path) as scene:
        found = on_grid(scene, grid, "nearest").read()
    assert not np.isnan(found).any()
    assert (found == warped(path, grid.crs, grid.transform, (30, 30), "nearest")).mean() > 0.99


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:32633+5773", from_origin(500_000, 4_100_000, 10, 10), 10),
        ("EPSG:2277", from_origin(3_100_000, 10_070_000, 2, 2), 2 * 1200 / 3937),
        # At 60 degrees north, a degree is 55,800 m wide and 111,412 m high.
        ("EPSG:4326", from_origin(10, 60, 2e-5, 1e-5), (1.116 * 1.11412) ** 0.5),
        ("EPSG:3857", from_origin(0, 8_399_738, 2.22639, 2.22639), (1.116 * 1.11412) ** 0.5),
    ],
)
def test_resolution_is_metres_on_the_ground(crs, transform, metres):
    grid = Grid(CRS.from_string(crs), transform, 100, 100)
    assert grid.resolution == pytest.approx(metres, 1e-4)
    assert grid.at_resolution(metres * 4).resolution == pytest.approx(metres * 4, 1e-4)
    assert grid.at_resolution(metres * 4).width == 25


@pytest.mark.parametrize(
    ("first", "second", "units", "expected"),
    [
        ((GROUND, 1e-4, 0), (GROUND + 1000, 1e-4, -0.1), {}, GROUND),
        ((GROUND + 1000, 1e-4, -0.1), (GROUND, 1e-4, 0), {}, GROUND),
        ((GROUND, 1, 0), (GROUND + 1000, 1e-4, -0.1), {}, GROUND),
        ((GROUND, 1, 0), (GROUND + 1000, 1, -1000), {}, GROUND),
        ((GROUND / 1e4, 1, 0), (GROUND + 1000, 1e-4, -0.1), {}, GROUND / 1e4),
        ((GROUND, 1e-4, -0.1), (GROUND, 1e-4, -0.1), {}, GROUND),
        ((GROUND + 1000, 1e-4, -0.1), (GROUND + 1000, 1e-4, -0.1), {"offset": [0] * 3}, GROUND),
        (
            (GROUND, 1e-4, 0),
            (GROUND * 4 + 8000, 2.5e-5, -0.2),
            {"scale": [1e-4] * 3, "offset": [-0.1] * 3},
            GROUND + 1000,
        ),
    ],
)
def test_dates_are_read_in_the_same_units(tmp_path, first, second, units, expected):
    files = [
        save_scaled(d[0], tmp_path / f"{i}.tif", *d[1:]) for i, d in enumerate((first, second))
    ]
    with open_dates(files, Reading(units=units)) as pair:
        assert_allclose(pair.read(), np.dstack([expected] * 2), 1e-6)
        assert len(pair.notes) == (first[1:] != second[1:])


@pytest.mark.parametrize(
    ("dtype", "filler"),
    [("i2", -9999), ("u2", 0), ("u2", 65535), ("u1", 255)],
)
def test_filler_is_named_with_an_option_that_works(tmp_path, dtype, filler):
    values = (GROUND // 20).astype(dtype)
    with open_scene(save_geotiff(values, tmp_path / "a.tif")) as scene:
        assert undeclared_filler(scene) is None
    values[:, :15] = filler
    with open_scene(save_geotiff(values, tmp_path / "a.tif")) as scene:
        message = undeclared_filler(scene)
    assert message.startswith(f"25.0% of {tmp_path / 'a.tif'}")
    advised = float(message.partition("--no-data=")[2].split()[0])
    for source in (tmp_path / "a.tif", values):
        found, _ = read(source, no_data=advised)
        assert_array_equal(found, np.where(values == filler, np.nan, values))
