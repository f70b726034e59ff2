"""A class may have the name of a config's own key."""

import pytest

from mmfractal.apis import evaluate, load_model, predict, train

from .. import synthetic
from ..change.geotiff import save_geotiff
from ..configs.test_auto_recipes import small
from ..scene_training.sites import box, noise, save_polygons

NAMES = ["_scope_", "init_cfg", "type"]
TINY = {"recipe.arch": {"embed_dims": 8, "depths": (1, 1, 1, 1)}, "recipe.steps": 1}


def photos(root):
    return synthetic.write_class_folders(root, NAMES, train=2, val=1) / "val/type/0.png"


def land_cover(root):
    save_geotiff(noise(128, 192), scene := root / "images/tile.tif")
    polygons = [box(0, 128, left, left + 64) for left in (0, 64, 128)]
    save_polygons(root / "labels/tile.gpkg", polygons, type=NAMES)
    return scene


@pytest.mark.parametrize(
    ("recipe", "write", "options"),
    [("classify", photos, {}), ("segment", land_cover, {"scenes.attribute": "type"})],
)
def test_its_checkpoint_predicts_and_tests(tmp_path, recipe, write, options):
    image, run = write(data := tmp_path / "data"), str(tmp_path / "run")
    train(small(recipe, data, work_dir=run, **TINY, **options))
    assert list(load_model(run).dataset_meta["classes"]) == NAMES
    [record] = predict(load_model(run), image, tmp_path / "out")
    assert "error" not in record
    assert evaluate(small(recipe, data, work_dir=str(tmp_path / "test")), run)
