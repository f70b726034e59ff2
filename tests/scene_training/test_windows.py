"""Which ground each split gets, and where crops fall."""

import numpy as np
import pytest
from torch.utils.data import DataLoader

from mmfractal.errors import UserError
from mmfractal.io import open_files
from tests.change.geotiff import save_geotiff

from .sites import (
    assert_all_but_a_margin,
    blobs,
    box,
    build,
    labels_of,
    noise,
    outlines,
    place_of,
    save_polygons,
    write_pair,
    write_places,
)

SHAPE = 300, 421


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    """Each pixel holds its own row and column, from 1. A thousandth of the ground has changed."""
    root = tmp_path_factory.mktemp("located")
    for date in ("before", "after"):
        save_geotiff(np.dstack(np.indices(SHAPE, np.uint16) + 1), root / f"{date}.tif")
    specks = [
        box(top, top + 5, left, left + 5)
        for top, left in ((3, 9), (70, 300), (150, 150), (290, 410), (230, 40))
    ]
    save_polygons(root / "changes.geojson", specks)
    return root


def test_the_splits_share_out_the_ground_and_the_change(located):
    train, val = (
        labels_of(build(located, split=s, hold_out=0.2, window=96)) for s in ("train", "val")
    )
    assert_all_but_a_margin(train != 255, val != 255)
    assert 0.15 < (val != 255).mean() < 0.25
    assert ((train == 1).sum(), (val == 1).sum()) == (100, 25)


@pytest.mark.parametrize("size", [16, 64, 200])
def test_crops_reach_the_training_ground_and_no_other(located, size):
    held = labels_of(build(located, hold_out=0.2)) == 255
    dataset, seen = build(located, hold_out=0.2, crop_size=size), np.zeros(SHAPE, bool)
    np.random.seed(0)
    for _ in range(120):
        image = dataset[0]["img"]
        assert image.shape == (size, size, 4)
        rows, columns = image[~np.isnan(image[..., 0])][:, :2].astype(int).T - 1
        seen[rows, columns] = True
    assert not (seen & held).any()
    assert size < 64 or seen[~held].mean() > 0.8


def test_rare_change_is_in_half_of_the_crops(located):
    np.random.seed(0)
    shares = [
        np.mean([(dataset[0]["gt_seg_map"] == 1).any() for _ in range(100)])
        for dataset in (build(located, crop_size=32, balance=share) for share in (0, 0.5))
    ]
    assert shares[0] < 0.1 < 0.4 < shares[1] < 0.65


def test_statistics_leave_out_the_held_out_blocks(located):
    trained = labels_of(dataset := build(located, hold_out=0.4)) != 255
    places, measured = np.argwhere(trained) + 1, dataset.measure()
    assert measured["mean"] == pytest.approx(places.mean(0), rel=0.002)
    assert measured["std"] == pytest.approx(places.std(0), rel=0.002)
    assert measured["mean"] != pytest.approx((np.array(SHAPE) + 1) / 2, rel=0.01)


def test_workers_inherit_no_open_file(located):
    dataset = build(located, window=160)
    own = [dataset[index]["img"] for index in range(len(dataset))]
    assert open_files._kept

    def inherits_nothing(_):
        assert not open_files._kept

    options = {"worker_init_fn": inherits_nothing, "multiprocessing_context": "fork"}
    loader = DataLoader(dataset, None, num_workers=2, collate_fn=lambda s: s["img"], **options)
    assert all(np.array_equal(*images) for images in zip(loader, own, strict=True))


def test_many_scenes_are_held_out_whole_and_few_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(open_files, "_MOST_KEPT", 2)
    mask = blobs(64, 64)
    write_places(tmp_path, "abcde")
    write_pair(tmp_path, mask, "f")
    for split, label, names in (
        ("train", "train", "abce"),
        ("val", "val", "d"),
        ("test", "val", "d"),
    ):
        dataset = build(tmp_path, split=split, hold_out=0.2)
        assert dataset.metainfo["split"] == label
        assert "".join(dataset[index]["name"][0] for index in range(len(dataset))) == names
    assert len(open_files._kept) == 2

    for date in ("before", "after"):
        save_geotiff(noise(64, 64, 3), tmp_path / f"{date}/b.tif", **place_of("b"))
    with pytest.raises(UserError, match=r"after/b\.tif has 3 bands.*after/a\.tif has 4"):
        build(tmp_path)


def test_recorded_blocks_outlast_edited_labels(tmp_path):
    root, path = write_pair(tmp_path, blobs()), tmp_path / "masks/site.geojson"
    save_polygons(path, outlines(blobs()))
    recorded = build(root, hold_out=0.2).held_out
    held = labels_of(build(root, split="val", hold_out=0.2)) != 255
    save_polygons(path, [box(100, 150, 0, 90)])
    assert not np.array_equal(labels_of(build(root, split="val", hold_out=0.2)) != 255, held)
    tested = build(root, split="test", hold_out=0.2, held_out=recorded)
    assert tested.metainfo["split"] == "val"
    assert np.array_equal(labels_of(tested) != 255, held)

    other = build(root, split="test", held_out=[{**recorded[0], "scene": "another"}])
    assert other.metainfo["split"] == "test"
    assert (labels_of(other) != 255).all()


def names_in(dataset):
    return "".join(ground.stats.scene.files.name for ground in dataset.parts)


def test_held_out_scenes_outlast_an_added_one_and_another_place_is_scored_whole(tmp_path):
    root = write_places(tmp_path / "here", "abcde")
    options = {"hold_out": 0.2, "held_out": build(root, hold_out=0.2).held_out}
    write_places(root, "f")
    found = [names_in(build(root, split=split, **options)) for split in ("train", "val", "test")]
    assert found == ["abcef", "d", "d"]
    other = build(write_places(tmp_path / "there", "vwxyz"), split="test", **options)
    assert (other.metainfo["split"], names_in(other)) == ("test", "vwxyz")


@pytest.mark.parametrize("dates", [2, 5])
def test_ground_that_is_held_out_of_one_date_is_held_out_of_all(tmp_path, dates):
    for year in range(dates):
        save_geotiff(noise(160, 200), tmp_path / f"{year}.tif")
    save_polygons(tmp_path / "water.gpkg", outlines(blobs()))
    options = {"kind": "LandCoverScenes", "attribute": False, "hold_out": 0.2}
    reached = {split: np.zeros((160, 200), int) for split in ("train", "val")}
    for split, times in reached.items():
        for sample in build(tmp_path, split=split, **options):
            top, left, height, width = sample["window"]
            times[top : top + height, left : left + width] += 1
    assert np.unique(reached["val"]).tolist() == [0, dates]
    assert_all_but_a_margin(reached["train"] / dates, reached["val"] > 0)


def test_renamed_files_keep_their_blocks(tmp_path):
    save_polygons(write_pair(tmp_path, blobs()) / "masks/all.gpkg", outlines(blobs()))
    held = build(tmp_path, split="val", hold_out=0.2)
    expected = labels_of(held)
    for date in ("before", "after"):
        (tmp_path / date / "site.tif").rename(tmp_path / date / "town.tif")
    tested = build(tmp_path, split="test", held_out=held.held_out)
    assert np.array_equal(labels_of(tested), expected)


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"train": "ab", "val": "c"}, ["ab", "c", "c"]),
        ({"val": "a", "test": "b"}, ["cdefg", "a", "b"]),
        ({"test": "g"}, ["abcef", "d", "g"]),
        ({"train": "abcde"}, ["abce", "d", "d"]),
    ],
)
def test_no_missing_list_lets_a_training_scene_be_scored(tmp_path, lists, expected):
    (write_places(tmp_path, "abcdefg") / "List").mkdir()
    for split, names in lists.items():
        (tmp_path / f"List/{split}.txt").write_text("\n".join(names))
    found = [names_in(build(tmp_path, split=s, hold_out=0.2)) for s in ("train", "val", "test")]
    assert found == expected


def test_too_little_ground_to_hold_out(tmp_path):
    save_polygons(write_pair(tmp_path, blobs(32, 32)) / "masks/site.gpkg", [box(0, 9, 0, 9)])
    with pytest.raises(UserError, match=r"too little ground.*--no-validate"):
        build(tmp_path, split="val", hold_out=0.2)
