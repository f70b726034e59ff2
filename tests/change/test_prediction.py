import json
import shutil

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal
from PIL import Image
from rasterio import features, warp
from rasterio.control import GroundControlPoint

from mmfractal.apis import load_model, predict, predict_change, predict_pairs
from mmfractal.errors import UserError
from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.io.rasters import GdalRaster
from mmfractal.tasks.change.predictor import ChangePredictor
from mmfractal.tasks.scenes import layers
from mmfractal.tasks.scenes.regions import write_labelled_regions
from tests.commands import refusal, run

from .geotiff import UTM, from_origin, save_geotiff
from .synthetic import knowing_the_rule, make_pair, save

BEFORE, AFTER, TRUTH = make_pair(100, 150, seed=20)


def files_in(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".lock"
    }


@pytest.fixture
def pngs(tmp_path):
    return save(BEFORE, tmp_path / "in/a.png"), save(AFTER, tmp_path / "in/b.png")


def test_a_short_training_learns_the_change(detector):
    mask = predict_change(detector, BEFORE, AFTER)
    assert (mask & TRUTH).sum() / (mask | TRUTH).sum() > 0.5


def test_two_files(change_checkpoint, detector, pngs, tmp_path):
    exact = knowing_the_rule(load_model(change_checkpoint))
    assert_array_equal(predict_change(exact, *pngs), TRUTH)
    run("predict", change_checkpoint, *pngs, "--out", tmp_path)
    mask = predict_change(detector, BEFORE, AFTER)
    assert_array_equal(Image.open(tmp_path / "change_masks/b.png"), mask * 255)
    assert_array_equal(predict_change(detector, *pngs), mask)
    assert_array_equal(predict_change(detector, *pngs, probabilities=True) > 0.5, mask)
    (record,) = json.loads((tmp_path / "predictions.json").read_text())
    assert record["changed_pixels"] == mask.sum()
    red, green, _ = np.moveaxis(np.array(Image.open(tmp_path / record["picture"]), int), 2, 0)
    assert ((red - green > 57) == mask).mean() > 0.97


@pytest.mark.parametrize("size", [(1, 1), (5, 70), (65, 33)])
def test_any_size(detector, size):
    dates = (date[: size[0], : size[1]] for date in (BEFORE, AFTER))
    result = predict_change(detector, *dates, probabilities=True)
    assert result.shape == size
    assert ((result >= 0) & (result <= 1)).all()


def test_two_folders_go_on_past_a_damaged_file(change_checkpoint, pairs, tmp_path, capsys):
    before, after = (shutil.copytree(pairs / "train" / name, tmp_path / name) for name in "AB")
    (before / "train_1.png").write_text("no image")
    command = ("predict", change_checkpoint, before, after, "--out", tmp_path, "--no-pictures")
    assert "A/train_1.png" in refusal(capsys, *command)
    assert [path.name for path in (tmp_path / "change_masks").iterdir()] == ["train_14.png"]
    assert not (tmp_path / "overlays").exists()
    (before / "train_1.png").unlink()
    assert f"has no scene for {after / 'train_1.png'}" in refusal(capsys, *command)


def test_a_geotiff_keeps_its_place_and_no_data_area(detector, tmp_path, monkeypatch):
    before, after = BEFORE.copy(), AFTER.copy()
    before[:64, :70], after[90:] = 0, 0
    absent = (before == 0).all(2) | (after == 0).all(2)
    files = [
        save_geotiff(a, tmp_path / f"{i}.tif", nodata=0) for i, a in enumerate((before, after))
    ]
    read, sizes = GdalRaster.read, set()

    def recording(raster, *window):
        values = read(raster, *window)
        sizes.update([values.shape] if raster.bands == 3 else [])
        return values

    monkeypatch.setattr(GdalRaster, "read", recording)
    (record,) = predict_pairs(detector, *files, tmp_path / "out", geojson=True)
    assert sizes == {(64, 64, 3)}
    expected = predict_change(detector, *(np.ma.masked_equal(a, 0) for a in (before, after)))
    assert expected.any()
    with rasterio.open(tmp_path / "out" / record["mask"]) as result:
        assert (result.crs, result.transform) == (UTM["crs"], UTM["transform"])
        assert_array_equal(result.read_masks(1) == 0, absent)
        assert_array_equal(result.read(1)[~absent], expected[~absent] * 255)
    assert_array_equal(load_binary_mask(tmp_path / "out" / record["mask"]), expected)
    assert record["no_data_pixels"] == absent.sum()

    regions = json.loads((tmp_path / "out" / record["geojson"]).read_text())["features"]
    shapes = [warp.transform_geom("EPSG:4326", UTM["crs"], r["geometry"]) for r in regions]
    drawn = features.rasterize(shapes, expected.shape, transform=UTM["transform"])
    assert_array_equal(drawn, expected)
    area = sum(region["properties"]["area_m2"] for region in regions)
    assert area == pytest.approx(expected.sum() * 0.25, rel=1e-3)  # UTM's scale error


def test_control_points_are_kept(detector, tmp_path):
    points = [GroundControlPoint(r, c, 7 + c, 9 - r) for r, c in ((0, 0), (0, 99), (99, 0))]
    place = {"transform": None, "gcps": points}
    files = [save_geotiff(a, tmp_path / f"{i}.tif", **place) for i, a in enumerate((BEFORE, AFTER))]
    (record,) = predict_pairs(detector, *files, tmp_path / "out")
    with rasterio.open(tmp_path / "out" / record["mask"]) as result:
        kept, crs = result.gcps
    assert ([(p.x, p.y) for p in kept], crs) == ([(7, 9), (106, 9), (7, -90)], UTM["crs"])


@pytest.mark.parametrize(
    ("crs", "grid", "pixel_area"),
    [
        # At 60 degrees north, a degree is 55,800 m wide and 111,412 m high.
        ("EPSG:4326", from_origin(10, 60, 1e-5, 1e-5), 0.558 * 1.11412),
        ("EPSG:3857", from_origin(0, 8_399_738, 1.113195, 2.22639), 0.558 * 1.11412),
        ("EPSG:2277", from_origin(3_100_000, 10_070_000, 2, 2), (2 * 0.3048) ** 2),
    ],
)
def test_areas_are_square_metres_on_the_ground(tmp_path, crs, grid, pixel_area):
    ring = np.zeros((12, 12), np.uint8)
    ring[1:11, 1:11], ring[4:6, 4:7] = 255, 0
    with rasterio.open(save_geotiff(ring, tmp_path / "m.tif", crs=crs, transform=grid)) as file:
        place = {"crs": file.crs, "transform": grid}
        band = rasterio.band(file, 1)
        assert write_labelled_regions(band, {255: {}}, place, tmp_path / "r.json") == 1
    (region,) = json.loads((tmp_path / "r.json").read_text())["features"]
    assert region["properties"] == {"pixels": 94, "area_m2": pytest.approx(94 * pixel_area, 1e-3)}
    rings = [np.subtract(ring, ring[0]).T for ring in region["geometry"]["coordinates"]]
    assert [x[:-1] @ y[1:] > x[1:] @ y[:-1] for x, y in rings] == [True, False]


def test_regions_without_a_place_are_in_pixels(detector, pngs, tmp_path):
    (record,) = predict_pairs(detector, *pngs, tmp_path, geojson=True)
    regions = json.loads((tmp_path / record["geojson"]).read_text())["features"]
    drawn = features.rasterize([region["geometry"] for region in regions], TRUTH.shape)
    assert_array_equal(drawn, load_binary_mask(tmp_path / record["mask"]))
    assert sum(region["properties"]["pixels"] for region in regions) == drawn.sum()


@pytest.mark.parametrize("stage", ["tiles", "regions"])
@pytest.mark.parametrize("rerun", [False, True])
def test_an_interruption_leaves_nothing_new(detector, tmp_path, monkeypatch, stage, rerun):
    files = [save_geotiff(a, tmp_path / f"{i}.tif") for i, a in enumerate((BEFORE, AFTER))]
    out = tmp_path / "out"
    if rerun:
        predict_pairs(detector, files[1], files[1], out, geojson=True)
    earlier, pieces = files_in(out), ChangePredictor.pieces

    def interrupt(*_):
        # What a kill, which allows no cleaning up, would leave.
        assert {p: b for p, b in files_in(out).items() if p.suffix != ".partial"} == earlier
        raise KeyboardInterrupt

    def first_strip(*arguments):
        yield next(pieces(*arguments))
        interrupt()

    if stage == "tiles":
        monkeypatch.setattr(ChangePredictor, "pieces", first_strip)
    else:
        monkeypatch.setattr(layers, "write_labelled_regions", interrupt)
    with pytest.raises(KeyboardInterrupt):
        predict_pairs(detector, *files, out, geojson=True, probabilities=True, min_area=1)
    assert files_in(out) == earlier


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda a: a[..., 0], "1 bands, but the model takes 3"),
        (lambda a: a.transpose(2, 0, 1), r"\(H, W, bands\)"),
        (lambda a: a[None], r"shape \(H, W\) or"),
        (lambda a: a * np.uint16(257), "Scale the image"),
        (lambda a: a / 255, "Scale the image"),
    ],
)
def test_arrays_that_the_model_would_misread(detector, convert, cause):
    with pytest.raises(UserError, match=cause):
        predict_change(detector, convert(BEFORE), convert(AFTER))


def test_mistakes_on_the_command_line(change_checkpoint, detector, pngs, tmp_path, capsys):
    def message(*arguments):
        return refusal(capsys, "predict", change_checkpoint, *arguments, "--out", tmp_path / "out")

    assert "BEFORE and AFTER; got 1" in message(pngs[0])
    assert "two files or two folders" in message(pngs[0], pngs[1].parent)
    assert "no file or folder" in message(pngs[0], tmp_path / "absent.png")
    assert "overlap 40" in message(*pngs, "--tile", 64, "--overlap", 40)
    assert "another --out" in message(tmp_path, tmp_path)
    assert "small.png is 150x99" in message(pngs[0], save(AFTER[1:], tmp_path / "small.png"))
    assert not (tmp_path / "out").exists()
    with pytest.raises(UserError, match="predict_pairs"):
        predict(detector, pngs, tmp_path / "out")
