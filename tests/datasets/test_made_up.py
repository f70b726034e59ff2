import json

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.features import rasterize

from ..commands import refusal, run


def test_a_third_of_each_shape_lies_behind_leaves_and_no_new_one_does(tmp_path):
    def has_leaves(path):
        red, green, blue = np.asarray(Image.open(path), int).transpose(2, 0, 1)
        is_leaf = (abs(red - 40) < 12) & (green > 80) & (abs(blue - 50) < 12)
        return is_leaf[96:160, 96:160].mean() > 0.15

    run("make-data", "shapes", "--out", tmp_path)
    counts = [sum(map(has_leaves, folder.iterdir())) for folder in tmp_path.glob("photos/*")]
    assert counts == [pytest.approx(40 / 3, abs=2)] * 3
    assert not any(map(has_leaves, tmp_path.glob("new/*")))


def test_the_harbours_boxes_hold_all_that_is_not_water(tmp_path):
    run("make-data", "harbour", "--out", tmp_path)
    is_object = np.asarray(Image.open(tmp_path / "export/images/00.jpg"))[..., 0] > 120
    for label, x, y, width, height in np.loadtxt(tmp_path / "export/labels/00.txt"):
        left, right = (round(384 * (x + side * width / 2)) for side in (-1, 1))
        top, bottom = (round(288 * (y + side * height / 2)) for side in (-1, 1))
        assert is_object[top:bottom, left:right].mean() > (0.7 if label else 0.25)
        is_object[top - 2 : bottom + 2, left - 2 : right + 2] = False
    assert not is_object.any()


def test_the_towns_polygons_are_where_its_dates_differ(tmp_path):
    run("make-data", "town", "--out", tmp_path)
    with (
        rasterio.open(tmp_path / "site/2019.tif") as a,
        rasterio.open(tmp_path / "site/2024.tif") as b,
    ):
        before, after, transform = a.read().astype(int), b.read().astype(int), a.transform
    features = json.loads((tmp_path / "site/changes.geojson").read_text())["features"]
    inside = rasterize([f["geometry"] for f in features], before.shape[1:], transform=transform) > 0
    was_grass, is_grass = (date[1] - np.maximum(date[0], date[2]) > 10 for date in (before, after))
    assert was_grass[inside].mean() > 0.9 > 0.1 > is_grass[inside].mean()


def test_a_folder_with_files_is_left_alone(tmp_path, capsys):
    (tmp_path / "mine.txt").touch()
    assert "already exists" in refusal(capsys, "make-data", "shapes", "--out", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
