"""The recipes on folders of scenes, with no config."""

import json
import re

import numpy as np
import pytest
import rasterio
from mmseg.models import EncoderDecoder
from PIL import Image

from mmfractal.apis import evaluate, load_config, load_model, predict, predict_change
from mmfractal.errors import UserError
from mmfractal.registry import DATASETS, TASKS
from mmfractal.tasks.change.metric import change_scores
from tests.change.geotiff import UTM, from_origin, save_geotiff
from tests.change.synthetic import make_pair
from tests.commands import assert_same_training_state, open_checkpoint, refusal, run
from tests.synthetic import save

from .sites import (
    assert_all_but_a_margin,
    blobs,
    box,
    build,
    labels_of,
    noise,
    outlines,
    save_polygons,
    write_pair,
    write_places,
)

SMALL = ("recipe.size=32", "recipe.batch_size=2", "recipe.width=8", "recipe.arch.embed_dims=8")


def train(recipe, root, work, *options, flags=()):
    depths = "recipe.arch.depths=[1,1,1" + ("]" if recipe == "change" else ",1]")
    arguments = ("--data-root", root, "--work-dir", work, *flags)
    run("train", recipe, *arguments, "--cfg-options", *SMALL, depths, *options)


def resolved(name, root, **options):
    config = load_config(name, data_root=root, options=options)
    TASKS.of_config(config).complete(config)
    return config


def burnt(root, work):
    """The labels of both splits, as that run's own config reads them."""
    config = open_checkpoint(next(work.glob("iter_*.pth")))["config"]
    held_out = config["val_dataloader"]["dataset"]["held_out"]
    return [labels_of(build(root, split=split, held_out=held_out)) for split in ("train", "val")]


def two_scenes_and_a_geojson(root, before, after, mask):
    save_geotiff(before, root / "2019.tif")
    save_geotiff(after, root / "2024.tif")
    save_polygons(root / "changes.geojson", [shape.simplify(0.3) for shape in outlines(mask)])
    return root


def iou(labels, mask):
    return ((labels == 1) & (mask > 0)).sum() / ((labels == 1) | (mask > 0)).sum()


def test_change_trains_resumes_and_tests_from_two_scenes_and_a_geojson(tmp_path, capsys):
    mask, before = blobs(), noise(160, 200)
    after = before + mask[..., None] * np.uint16(1200)
    root = two_scenes_and_a_geojson(tmp_path / "data", before, after, mask)
    options = ("recipe.steps=4", "recipe.validations=1", "default_hooks.checkpoint.interval=2")
    train("change", root, tmp_path / "whole", *options)
    assert "also in train" not in capsys.readouterr().out
    trained, held = burnt(root, tmp_path / "whole")
    assert iou(labels_of(build(root)), mask) >= 0.98

    checkpoint = tmp_path / "whole/iter_4.pth"
    model = load_model(checkpoint)
    pixels = np.concatenate([date[trained != 255] for date in (before, after)])
    assert model.data_preprocessor.band_mean == pytest.approx(pixels.mean(0), rel=1e-3)
    assert model.cfg.imagery.resolution == 0.5

    train("change", root, tmp_path / "parts", *options, flags=("--max-steps", 2))
    train("change", root, tmp_path / "parts", *options, "recipe.workers=1", flags=["--resume"])
    assert_same_training_state(checkpoint, tmp_path / "parts/iter_4.pth")

    config = load_config("change", data_root=root, options={"work_dir": str(tmp_path / "test")})
    scores, cells = evaluate(config, checkpoint, show_dir=tmp_path / "shown"), np.zeros(4, int)
    blocks = model.cfg.imagery.scenes.held_out[0]["blocks"]
    for top, left, height, width in blocks:
        block = np.s_[top : top + height, left : left + width]
        changed = predict_change(model, before[block], after[block])
        cells += np.bincount((2 * held[block] + changed).ravel(), minlength=4)
    assert cells.sum() == (held != 255).sum()
    assert scores == pytest.approx({f"val/{k}": v for k, v in change_scores(*cells).items()})
    assert len(list((tmp_path / "shown").glob("*.png"))) == len(blocks)


def test_change_trains_on_a_real_scene_with_polygons(shared, tmp_path):
    folder = shared / "data/LEVIR-CD/train"
    *dates, mask = (
        np.asarray(Image.open(folder / f"{p}/train_1.png")) for p in ("A", "B", "label")
    )
    root = two_scenes_and_a_geojson(tmp_path / "data", *dates, mask)
    train("change", root, tmp_path / "run", "recipe.steps=1")
    _, held = burnt(root, tmp_path / "run")
    assert iou(labels_of(build(root)), mask) >= 0.98
    assert 0.1 < (held == 1).sum() / (mask > 0).sum() < 0.3


def test_land_cover_trains_on_13_band_files_and_predicts(tmp_path, monkeypatch):
    truth = np.zeros((128, 150), np.uint8)
    truth[:, 64:], truth[40:88, 96:144] = 1, 2
    image = noise(128, 150, 13) + np.uint16(3000) * (np.arange(13) % 3 == truth[..., None])
    image[:16, :16] = 0
    scene = tmp_path / "data/images/tile"
    for band in range(13):
        save_geotiff(image[..., band], scene / f"T14_B{band + 1:02}.tif", nodata=0)
    polygons = [box(0, 128, 0, 64), box(0, 128, 64, 160), box(40, 88, 96, 144)]
    save_polygons(tmp_path / "data/labels/tile.gpkg", polygons, use=["crop", "forest", "water"])
    options = ("scenes.attribute=use", "recipe.steps=2", "recipe.validations=1")
    train("segment", tmp_path / "data", tmp_path / "run", *options, "recipe.auxiliary_width=8")
    # In place of the network, the class is the brightest of the first three bands.
    monkeypatch.setattr(EncoderDecoder, "encode_decode", lambda self, bands, *_: bands[:, :3])

    model = load_model(tmp_path / "run")
    assert list(model.dataset_meta["classes"]) == ["crop", "forest", "water"]
    assert load_model(tmp_path / "run", config="segment").backbone.in_channels == 13
    [record] = predict(model, scene, tmp_path / "out")
    with rasterio.open(tmp_path / "out" / record["class_map"]) as file:
        assert file.transform == UTM["transform"]
        classes = file.read(1)
    truth[:16, :16] = 255
    assert np.array_equal(classes, truth)
    assert "warnings" not in record
    (scene / "T14_B13.tif").rename(scene / "T14_B8A.tif")
    error = predict(model, scene, tmp_path / "out")[0]["error"]
    assert re.search("has the bands B01.*B8A.*trained on B01.*B13", error)
    (scene / "T14_B8A.tif").rename(scene / "T14_B13.tif")

    config = load_config(
        "segment", data_root=tmp_path / "data", options={"work_dir": str(tmp_path / "test")}
    )
    assert evaluate(config, tmp_path / "run", show_dir=tmp_path / "shown")["aAcc"] == 100
    assert list((tmp_path / "shown").glob("tile_*.png"))


def test_check_data_draws_the_blocks_of_one_masked_scene(tmp_path, capsys):
    root = write_pair(tmp_path / "data", blobs())
    save_geotiff(blobs(), root / "masks/site.tif")
    command = ("check-data", "custom-change-detection", "--data-root", root, "--workers", 0)
    run(*command, "--out", tmp_path)
    report = json.loads((tmp_path / "data.json").read_text())
    assert list(report) == ["train", "val"]
    for split, found in report.items():
        own = labels_of(build(root, split=split, hold_out=0.2)) != 255
        assert dict(found["classes"])["changed"] == blobs()[own].sum() > 0
    red = (np.asarray(Image.open(tmp_path / "blocks.png"))[..., :3] == (255, 0, 0)).all(2)
    assert red[:, : red.shape[1] * 3 // 4].sum() > 1000  # left of the legend
    assert "It has aoi, attribute" in refusal(
        capsys, *command, "--cfg-options", "scenes.atribute=a"
    )


def test_tiles_stay_tiles_unless_they_cannot_be_read_so(tmp_path):
    def kind(**options):
        return resolved("change", tmp_path, **options).train_dataloader.dataset.type

    mask = blobs(64, 64)
    for name in ("b1", "b2"):  # grey scenes of one place, named like bands
        save_geotiff(mask, write_pair(tmp_path, mask, name, bands=1) / f"masks/{name}.tif")
        save_polygons(tmp_path / f"masks/{name}.geojson", outlines(mask))
    assert (kind(), kind(scenes=True)) == ("mmfractal.ChangeDataset", "mmfractal.ChangeScenes")
    save_geotiff(
        mask[::2, ::2], tmp_path / "masks/b2.tif", transform=from_origin(620_000, 3_350_000, 1, 1)
    )
    assert kind() == "mmfractal.ChangeScenes"


def test_a_misnamed_area_does_not_send_tiles_on_without_one(tmp_path):
    for name in ("a", "typo"):
        save_polygons(write_places(tmp_path, "ab") / f"aoi/{name}.gpkg", [box(0, 9, 0, 9)])
    with pytest.raises(UserError, match="no area of interest for b"):
        resolved("change", tmp_path)


def test_a_resolved_config_on_other_data_holds_out_that_datas_ground(tmp_path):
    for name, mask in (("first", blobs()), ("second", blobs(192, 160))):
        save_polygons(write_pair(tmp_path / name, mask) / "masks/site.gpkg", outlines(mask))
    config = resolved("change", tmp_path / "first")
    datasets = [config[f"{split}_dataloader"].dataset for split in ("train", "val", "test")]
    for data in datasets:
        data["data_root"] = str(tmp_path / "second")
    TASKS.of_config(config).complete(config)
    trained, _, tested = (
        labels_of(build(data.data_root, split=data.split, held_out=data.held_out, hold_out=0.2))
        for data in datasets
    )
    assert_all_but_a_margin(trained != 255, tested != 255)


def test_scenes_that_are_named_for_training_are_not_validated_on(tmp_path):
    save_polygons(write_pair(tmp_path, blobs()) / "masks/site.gpkg", outlines(blobs()))
    config = resolved("change", tmp_path, **{"train_dataloader.dataset.names": ["site"]})
    with pytest.raises(UserError, match=r"held out no ground.*--no-validate"):
        _samples(config, "val")


def test_a_split_that_lacks_a_class_numbers_the_others_as_training_does(tmp_path):
    for split, names in (("train", ["crop", "forest", "water"]), ("val", ["forest", "water"])):
        save_geotiff(noise(32, 32), tmp_path / split / "scene.tif")
        polygons = [box(0, 9, 9 * index, 9 * index + 9) for index in range(len(names))]
        save_polygons(tmp_path / split / "use.gpkg", polygons, **{"class": names})
    config = resolved("segment", tmp_path)
    for split in ("train", "val"):  # as in a config of one's own
        for key in ("metainfo", "mask_values"):
            del config[f"{split}_dataloader"].dataset[key]
    TASKS.of_config(config).complete(config)
    [(_, labels)] = _samples(config, "val")
    assert labels[0, [0, 9]].tolist() == [1, 2]


def test_a_timm_backbone_takes_the_bands(tmp_path):
    save_geotiff(noise(96, 96, 6), tmp_path / "scene.tif")
    save_polygons(tmp_path / "water.shp", [box(0, 50, 0, 96)], **{"class": ["water"]})
    config = resolved("segment", tmp_path, backbone_name="timm:resnet18.a1_in1k")
    assert (config.model.backbone.in_channels, config.model.decode_head.num_classes) == (6, 2)
    assert config.model.data_preprocessor.mean == pytest.approx([1000] * 6, rel=0.02)
    assert config.val_dataloader.dataset.background == "background"


def _samples(config, split):
    dataset = DATASETS.build({**config[f"{split}_dataloader"].dataset, "pipeline": []})
    return [dataset.read_sample(dataset.get_data_info(index)) for index in range(len(dataset))]


@pytest.mark.parametrize(
    ("name", "inside", "folders", "suffix"),
    [
        ("sysu-cd", "", ("time1", "time2", "label"), "png"),
        ("s2looking", "", ("Image1", "Image2", "label", "label1", "label2"), "png"),
        ("cdd", "Real/subset", ("A", "B", "OUT"), "jpg"),
    ],
)
def test_benchmarks_of_tiles(tmp_path, name, inside, folders, suffix):
    pairs = {split: make_pair(seed=seed) for seed, split in enumerate(("train", "val", "test"))}
    for split, (before, after, mask) in pairs.items():
        for folder, array in zip(
            folders, (before, after, mask * 255, mask * 0, mask * 0), strict=False
        ):
            save(array, tmp_path / inside / split / folder / f"00001.{suffix}")
    config = resolved(f"fractalmamba-tiny_8xb2-20k_{name}-256x256", tmp_path)
    for split, (*dates, mask) in pairs.items():
        [(read, labels)] = _samples(config, split)
        assert np.array_equal(labels, mask)
        assert np.mean(read, (1, 2, 3)) == pytest.approx(np.mean(dates, (1, 2, 3)), abs=1)


def test_whu_cd(tmp_path):
    before, after, mask = make_pair(160, 192)
    files = {"before/before": before, "before/before_label": mask, "after/after": after}
    for name, array in (files | {"change label/change_label": mask * 255}).items():
        save_geotiff(array, tmp_path / f"{name}.tif")
    config = resolved("fractalmamba-tiny_8xb2-20k_whu-cd-256x256", tmp_path)
    config.train_dataloader.dataset.update(held_out=None, hold_out=0)
    samples = _samples(config, "train")
    assert 0 < sum(labels.sum() for _, labels in _samples(config, "test")) <= mask.sum() / 2
    assert sum(labels.sum() for _, labels in samples) == mask.sum()
    assert sum(dates[1].sum(dtype=float) for dates, _ in samples) == after.sum()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_oscd(tmp_path):
    start, mask = "Onera Satellite Change Detection dataset - ", blobs(70, 75)
    bands = [*(f"B{n:02}" for n in range(1, 9)), "B8A", *(f"B{n:02}" for n in range(9, 13))]
    for city, split in (("paris", "Train"), ("dubai", "Test")):
        for date in (1, 2):
            for number, band in enumerate(bands):
                path = tmp_path / f"{start}Images/{city}/imgs_{date}_rect/{band}.tif"
                values = np.full(mask.shape, 100 * date + number, np.uint16)
                save_geotiff(values, path, crs=None, transform=None)
        save(mask * 255, tmp_path / f"{start}{split} Labels/{city}/cm/cm.png")
        save_geotiff(mask + 1, tmp_path / f"{start}{split} Labels/{city}/cm/{city}-cm.tif")
    config = resolved("fractalmamba_oscd", tmp_path)
    assert config.model.data_preprocessor.mean == [150 + number for number in range(13)]
    [((_, after), labels)] = _samples(config, "test")
    assert after[0, 0].tolist() == [200 + number for number in range(13)]
    assert np.array_equal(labels, mask)
