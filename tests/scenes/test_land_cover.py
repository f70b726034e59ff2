import copy
import json

import numpy as np
import pytest
import rasterio
import torch
from mmengine.registry import MODELS
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio import features, warp
from torch import nn

from mmfractal.apis import load_config, load_model, predict
from mmfractal.registry import TASKS
from mmfractal.tasks.scenes import layers, tiling
from tests.change.geotiff import UTM, save_geotiff
from tests.commands import refusal, run
from tests.synthetic import save

from .files import ground, place, read_back, save_bands

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

#: Fields of 8 pixels a side.
PHOTO = np.random.default_rng(0).integers(1, 256, (9, 12, 3), np.uint8).repeat(8, 0).repeat(8, 1)
LOAD = {"type": "LoadImageFromFile"}


@pytest.fixture(scope="module")
def model(segmentor):
    return load_model(segmentor.checkpoint)


class EachPixel(nn.Identity):
    def forward(self, images):
        return (images,)


def brightest_band(model, bands=3, loader=LOAD, steps=(), mean=100.0, outputs=None):
    """A real ``EncoderDecoder`` whose logits are its normalised input, so the answer is known."""
    head = {"type": "FCNHead", "in_channels": bands, "channels": bands, "num_convs": 0}
    head |= {"concat_input": False, "num_classes": 2 if outputs else bands, "out_channels": outputs}
    normaliser = {"mean": [mean] * bands, "std": [mean] * bands, "bgr_to_rgb": loader is LOAD}
    known = MODELS.build(
        {
            "_scope_": "mmseg",
            "type": "EncoderDecoder",
            "data_preprocessor": {"type": "SegDataPreProcessor", **normaliser},
            "backbone": model.cfg.model.backbone,
            "decode_head": head | {"threshold": 0.3},
            "test_cfg": model.cfg.model.test_cfg,
        }
    )
    known.backbone = EachPixel()
    known.backbone.in_channels = bands
    layer = known.decode_head.conv_seg
    layer.weight.data, layer.bias.data[:] = torch.eye(bands)[:outputs, :, None, None], 0
    known.cfg, known.dataset_meta = copy.deepcopy(model.cfg), {"classes": list("abcdefghijklm")}
    known.cfg.test_pipeline = [loader, *steps, {"type": "PackSegInputs"}]
    return known.eval()


def classes_of(model, source, **options):
    (record,) = predict(model, source, **options)
    assert "error" not in record, record
    return record["class_map"]


def test_a_small_scene_gets_its_photos_classes_and_its_own_place(segmentor, model, tmp_path):
    save(PHOTO, tmp_path / "in/photo.png"), save(PHOTO, tmp_path / "in/plain.tif")
    save_geotiff(PHOTO, tmp_path / "in/scene.tif")
    run("predict", segmentor.checkpoint, tmp_path / "in", "--out", tmp_path)
    photo, plain, scene = json.loads((tmp_path / "predictions.json").read_text())
    assert photo.keys() == plain.keys() == {"image", "class_map", "areas", "picture"}
    assert [r["class_map"][-3:] for r in (photo, plain, scene)] == ["png", "png", "tif"]
    expected = Image.open(tmp_path / photo["class_map"])
    assert len(np.unique(expected)) > 1
    with rasterio.open(tmp_path / scene["class_map"]) as file:
        assert (file.crs, file.transform, file.nodata) == (UTM["crs"], UTM["transform"], 255)
        assert_array_equal(file.read(1), expected)
        table = [list(file.colormap(1)[k][:3]) for k in range(model.num_classes)]
    assert table == [list(colour) for colour in model.dataset_meta["palette"]]
    assert scene["areas"] == [a | {"area_m2": a["pixels"] / 4} for a in photo["areas"]]
    (asked,) = predict(model, tmp_path / "in/photo.png", tmp_path / "more", geojson=True)
    assert_array_equal(Image.open(tmp_path / "more" / asked["class_map"]), expected)


def test_a_model_of_photos_gets_red_green_and_blue(model, tmp_path):
    known, expected = brightest_band(model), PHOTO.argmax(2)
    assert_array_equal(classes_of(known, save(PHOTO, tmp_path / "a.png")), expected)
    deep = PHOTO.astype("u2") * 256 + 99
    for values in (PHOTO, deep, np.dstack([deep, deep[..., 0]])):
        assert_array_equal(
            classes_of(known, save_geotiff(values, tmp_path / "a.tif"), tile=32), expected
        )
    many = save_geotiff(np.dstack([PHOTO[..., ::-1], PHOTO]), tmp_path / "many.tif")
    folder = save_bands(PHOTO[..., ::-1], tmp_path / "bands")
    for source, bands in ((many, [3, 2, 1]), (folder, ["B4", "B3", "B2"])):
        assert "red, green and blue. Choose them" in predict(known, source)[0]["error"]
        assert_array_equal(classes_of(known, source, bands=bands), expected)


@pytest.mark.parametrize(("bands", "backend"), [(13, "tifffile"), (3, "tifffile"), (3, "cv2")])
def test_other_models_get_the_order_of_their_loading_step(model, tmp_path, bands, backend):
    loader = {**LOAD, "color_type": "unchanged", "imdecode_backend": backend}
    values = ground(70, 90, bands)
    known = brightest_band(model, bands, loader, mean=1024.0)
    expected = (values[..., ::-1] if backend == "cv2" else values).argmax(2)
    assert_array_equal(
        classes_of(known, save_geotiff(values, tmp_path / "a.tif"), tile=32), expected
    )


class LoadsScenes:
    reads_scenes = True

    def __call__(self, results):
        raise AssertionError("The scene reader stands in for it.")


def test_a_model_of_scenes_reads_even_a_photo_as_one(model, tmp_path):
    known = brightest_band(model, loader={"type": LoadsScenes})
    known.cfg.imagery = {"bands": (2, 3, 1)}
    expected = PHOTO[..., [1, 2, 0]].argmax(2)
    assert_array_equal(classes_of(known, save(PHOTO, tmp_path / "a.png")), expected)


def test_a_photo_with_a_wrong_suffix_stays_a_photo(model, tmp_path):
    path = save(PHOTO, tmp_path / "a.png").rename(tmp_path / "a.tif")
    assert_array_equal(classes_of(brightest_band(model), path), PHOTO.argmax(2))


def test_the_recipe_notes_its_images_side_and_resolution(tmp_path):
    for index in range(5):
        save_geotiff(PHOTO, tmp_path / f"images/{index}.tif", **place(size=2))
        save(PHOTO.argmax(2).astype("u1"), tmp_path / f"masks/{index}.png")
    config = load_config("segment", data_root=tmp_path)
    TASKS.of_config(config).complete(config)
    assert config.imagery == {"side": 72, "resolution": 2}


def test_layers_of_a_scene_with_gaps(model, tmp_path):
    values = PHOTO.copy()
    values[:40, :36] = 0
    path = save_geotiff(values, tmp_path / "a.tif", nodata=0)
    options = {"tile": 32, "geojson": True, "probabilities": True}
    (record,) = predict(brightest_band(model), path, tmp_path / "out", **options)
    expected = np.where(values.any(2), values.argmax(2), 255)
    assert_array_equal(read_back(tmp_path / "out" / record["class_map"])[0][..., 0], expected)
    assert record["no_data_pixels"] == 40 * 36
    powers = np.where(values, np.exp(values / 100), np.nan)
    chances, profile = read_back(tmp_path / "out" / record["probabilities"])
    assert_allclose(chances, powers / powers.sum(2, keepdims=True), 1e-5)
    assert profile["transform"] == UTM["transform"]
    regions = json.loads((tmp_path / "out" / record["geojson"]).read_text())["features"]
    shapes = [
        (
            warp.transform_geom("EPSG:4326", UTM["crs"], r["geometry"]),
            "abc".index(r["properties"]["class"]),
        )
        for r in regions
    ]
    assert_array_equal(
        features.rasterize(shapes, expected.shape, 255, transform=UTM["transform"]), expected
    )


def test_thresholds(model, tmp_path):
    path, logits = save_geotiff(PHOTO, tmp_path / "a.tif"), PHOTO / 100 - 1
    best = np.exp(logits).max(2) / np.exp(logits).sum(2)
    expected = np.where(best < 0.5, 255, PHOTO.argmax(2))
    assert_array_equal(classes_of(brightest_band(model), path, threshold=0.5), expected)
    single, chance = brightest_band(model, outputs=1), 1 / (1 + np.exp(-logits[..., 0]))
    assert_array_equal(classes_of(single, path), chance > 0.3)
    assert_array_equal(classes_of(single, path, threshold=0.7), chance > 0.7)


def test_a_speck_joins_its_neighbour_but_a_gap_stays(model, tmp_path):
    values = np.full((40, 40, 3), (9, 200, 9), np.uint8)
    values[5:8, 5:8], values[20:24, 20:24], values[30, 30] = (200, 9, 9), (9, 9, 200), 0
    path = save_geotiff(values, tmp_path / "a.tif", nodata=0)
    expected = np.ones((40, 40))
    expected[20:24, 20:24], expected[30, 30] = 2, 255
    (record,) = predict(brightest_band(model), path, tmp_path / "out", min_area=4)
    assert_array_equal(read_back(tmp_path / "out" / record["class_map"])[0][..., 0], expected)
    assert_array_equal(classes_of(brightest_band(model), path, min_area=4), expected)


def test_panels_bound_the_scores_and_change_no_pixel(model, tmp_path, monkeypatch):
    path = save_geotiff(np.tile(PHOTO, (1, 3, 1))[:50], tmp_path / "a.tif")
    options = {"tile": 48, "overlap": 8, "probabilities": True}
    (whole,) = predict(model, path, **options)
    labels, widths = layers.Layers.label_array, set()

    def recording(self, pieces):
        widths.update(scores.shape[2] for *_, scores in pieces)
        return labels(self, pieces)

    monkeypatch.setattr(tiling, "_STRIP_VALUES", 1)
    monkeypatch.setattr(layers.Layers, "label_array", recording)
    (parts,) = predict(model, path, **options)
    assert widths == {256, 32}
    assert_allclose(parts["probabilities"], whole["probabilities"], 1e-5)
    assert_array_equal(parts["class_map"], whole["class_map"])


@pytest.mark.parametrize(("imagery", "side"), [({"side": 100}, 100), ({}, 64)])
def test_a_model_that_resizes_gets_tiles_like_its_training_images(model, tmp_path, imagery, side):
    known = brightest_band(
        model, steps=[{"type": "Resize", "scale": (999, 64), "keep_ratio": True}]
    )
    known.cfg.imagery, seen = imagery | {"resolution": 0.5}, set()
    known.data_preprocessor.register_forward_pre_hook(
        lambda _, given: seen.add(given[0]["data_samples"][0].ori_shape)
    )
    strip = save_geotiff(np.tile(PHOTO, (1, 11, 1))[:40], tmp_path / "a.tif", **place(size=0.25))
    (record,) = predict(known, strip, resolution=0.25)
    assert (seen, record["class_map"].shape) == ({(side, side)}, (40, 1056))
    assert classes_of(known, strip).shape == (20, 528)


def test_an_interruption_leaves_nothing(model, tmp_path, monkeypatch):
    def interrupt(*_):
        assert {path.suffix for path in (tmp_path / "out").rglob("*.*")} == {".lock", ".partial"}
        raise KeyboardInterrupt

    monkeypatch.setattr(layers, "write_labelled_regions", interrupt)
    path, options = (
        save_geotiff(PHOTO, tmp_path / "a.tif"),
        {"geojson": True, "probabilities": True},
    )
    with pytest.raises(KeyboardInterrupt):
        predict(brightest_band(model), path, tmp_path / "out", **options)
    assert {path.suffix for path in (tmp_path / "out").rglob("*.*")} <= {".lock"}


def test_wrong_flags(segmentor, classifier, tmp_path, capsys):
    rest = (save(PHOTO, tmp_path / "a.png"), "--out", tmp_path / "out")
    assert "no --min-area" in refusal(
        capsys, "predict", classifier.checkpoint, *rest, "--min-area", 0
    )
    assert "below 1" in refusal(capsys, "predict", segmentor.checkpoint, *rest, "--threshold", 1)
