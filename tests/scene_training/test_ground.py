"""No ground is both learnt and scored. The oracle is each window's place, by rasterio."""

import numpy as np
import pytest
import shapely
import torch
from rasterio.warp import transform_geom
from shapely.geometry import shape

from mmfractal.apis import load_config
from mmfractal.apis.recipes import follow_checkpoint
from mmfractal.checkpoints import write_checkpoint
from mmfractal.errors import UserError
from mmfractal.registry import DATASETS, TASKS
from mmfractal.tasks.scenes.held_out import without_places
from tests.change.geotiff import UTM, from_origin, save_geotiff
from tests.scenes.files import place, save_named
from tests.synthetic import save

from .sites import blobs, box, build, labels_of, noise, save_polygons, write_places

SIDE = 320
STRIPES = (np.indices((SIDE, SIDE)).sum(0) // 20 % 2).astype(np.uint8)


def write_scene(root, name, side=SIDE, **where):
    for seed, date in enumerate(("before", "after")):
        save_geotiff(
            noise(side, side, 2, (seed, *name.encode())), root / f"{date}/{name}.tif", **where
        )
    save_geotiff(STRIPES[:side, :side], root / f"masks/{name}.tif", **where)
    return root


def in_the_next_zone(right=0):
    corner = transform_geom(UTM["crs"], "EPSG:32615", box(0, 1, 2 * right, 2 * right + 1).centroid)
    return {"crs": "EPSG:32615", "transform": from_origin(*corner["coordinates"], 0.6, 0.6)}


def training(root, **options):
    config = load_config("change", data_root=root, options={"recipe.size": 32} | options)
    TASKS.of_config(config).complete(config)
    return config


def scored(run, root, **options):
    """The data set of ``test``, for a checkpoint of that run."""
    config = load_config("change", data_root=root, options=options)
    config.train_dataloader = config.val_dataloader = None
    follow_checkpoint(config, {"config": run.to_dict()}, is_same_model=True)
    TASKS.of_config(config).complete(config)
    return dataset_of(config, "test")


def dataset_of(config, split):
    pipeline = [{"type": "mmfractal.LoadWindow"}]
    return DATASETS.build({**config[f"{split}_dataloader"].dataset, "pipeline": pipeline})


def ground_of(dataset, crops=0):
    """Under its windows and that many crops, in ``UTM``."""
    samples = [dataset.get_data_info(index) for index in range(len(dataset))]
    pieces = []
    for sample in samples + [dataset[0] for _ in range(crops)]:
        top, left, height, width = sample["window"]
        with sample["scene"].opened() as scene:
            grid = scene.dates.last.grid
        xs, ys = grid.points([left, left + width], [top + height, top])
        outline = shapely.box(xs[0], ys[0], xs[1], ys[1])
        pieces.append(shape(transform_geom(grid.crs, UTM["crs"], outline)))
    return shapely.union_all(pieces)


@pytest.mark.parametrize("others", ["shifted", "in the next zone", "none"])
def test_blocks_lie_apart_from_all_training_ground(tmp_path, others):
    write_scene(tmp_path, "a")
    for number in range(1, 5) if others != "none" else ():
        where = place(4 * number, 4 * number) if others == "shifted" else in_the_next_zone(number)
        write_scene(tmp_path, f"b{number}", **where)
    run = training(tmp_path)
    learnt, held = ground_of(dataset_of(run, "train"), 60), ground_of(dataset_of(run, "val"))
    assert learnt.distance(held) > 15.9  # metres, of 32 pixels
    assert learnt.area > 0.3 * (SIDE / 2) ** 2 > held.area / 2 > 0.03 * (SIDE / 2) ** 2
    assert ground_of(scored(run, tmp_path)).equals(held)


@pytest.mark.parametrize("split", ["val", "test"])
def test_training_keeps_off_the_users_own_scored_scenes(tmp_path, split):
    write_scene(tmp_path / "train", "a")
    write_scene(tmp_path / split, "b", **in_the_next_zone(110))
    run = training(tmp_path)
    learnt, held = ground_of(dataset_of(run, "train"), 60), ground_of(scored(run, tmp_path))
    assert learnt.intersection(held).area < 1
    assert held.area == pytest.approx((SIDE * 0.6) ** 2, rel=0.01)
    assert learnt.area > 0.25 * (SIDE / 2) ** 2


def test_splits_may_share_a_scene_but_not_its_ground(tmp_path):
    for split in ("train", "val"):
        write_scene(tmp_path / split, "a")
    with pytest.raises(UserError, match=r"is also scored.*allow_repeats"):
        dataset_of(training(tmp_path, scenes=True), "train")
    assert len(dataset_of(training(tmp_path, scenes=True, allow_repeats=True), "train"))
    save_polygons(tmp_path / "val/aoi.gpkg", [box(0, 96, 0, SIDE)])
    assert ground_of(dataset_of(training(tmp_path), "train")).equals(box(96, SIDE, 0, SIDE))


def test_only_new_ground_is_scored_after_training_on_all(tmp_path):
    site = write_scene(tmp_path / "site", "a")
    run = training(site, hold_out_by="nothing", scenes=True)
    assert ground_of(dataset_of(run, "train")).equals(everything := box(0, SIDE, 0, SIDE))
    for root in (site, write_scene(tmp_path / "again", "b", 200, **in_the_next_zone(9))):
        with pytest.raises(UserError, match=r"was trained on.*allow_repeats"):
            scored(run, root)
    assert ground_of(scored(run, site, allow_repeats=True)).equals(everything)
    beyond = ground_of(scored(run, write_scene(tmp_path / "east", "c", **place(80))))
    assert beyond.equals(box(0, SIDE, SIDE + 32, SIDE + 160))
    far = write_scene(tmp_path / "far", "d", crs="EPSG:32750")
    assert (labels_of(scored(run, far)) == STRIPES).all()


def test_a_model_remembers_the_ground_of_the_run_that_it_started_from(tmp_path):
    first = training(
        site := write_scene(tmp_path / "site", "a"), hold_out_by="nothing", scenes=True
    )
    write_checkpoint(
        {"config": first.to_dict(), "state_dict": {"a": torch.zeros(1)}},
        path := tmp_path / "first.pth",
    )
    second = training(write_scene(tmp_path / "other", "b", **place(999)), load_from=str(path))
    with pytest.raises(UserError, match="was trained on"):
        scored(second, site)


def test_a_renamed_picture_without_a_place_keeps_its_blocks(tmp_path):
    for root, name in (("first", "a"), ("second", "b")):
        for seed, date in enumerate(("before", "after")):
            save(
                (noise(SIDE, SIDE, 3, seed) // 8).astype("u1"),
                tmp_path / root / f"{date}/{name}.png",
            )
        save(STRIPES, tmp_path / root / f"masks/{name}.png")
    run = training(tmp_path / "first")
    held = labels_of(dataset_of(run, "val"))
    assert np.array_equal(labels_of(scored(run, tmp_path / "second")), held)


def sides(root):
    """What a new run would hold out of each scene."""
    dataset = build(root, split="val", hold_out=0.2)
    return {sample["name"] for sample in map(dataset.get_data_info, range(len(dataset)))}


def test_an_added_place_moves_no_other(tmp_path):
    few, many = write_scene(tmp_path / "few", "m"), write_places(tmp_path / "many", "cdefghijkl")
    before = sides(few), sides(many)
    for number, (letter, later) in enumerate(("az", "by", "cx"), 1):
        write_scene(few, letter, 200, **place(1000 * number))
        assert {name for name in sides(few) if name[0] == "m"} == before[0]
        write_places(many, later)
        assert {name for name in sides(many) if name[0] < "m"} == before[1]


def test_the_records_of_release_0_2_keep_their_split(tmp_path):
    site = write_scene(tmp_path / "site", "a")
    spelt = "320x320 pixels of 0.5 m from (620000, 3350000) in EPSG:32614"
    record = [{"scene": spelt, "blocks": [[64, 128, 64, 64]]}]
    for each in (record, without_places(record)):
        train, test = (build(site, split=s, held_out=each) for s in ("train", "test"))
        assert ground_of(test).equals(block := box(64, 128, 128, 192))
        assert ground_of(train).equals(box(0, SIDE, 0, SIDE) - block)
        assert len(train) == 8  # which resuming compares


def test_a_published_record_tells_no_place_and_still_finds_the_blocks(tmp_path):
    run = training(write_scene(tmp_path, "a"))
    held = ground_of(dataset_of(run, "val"))
    record = run.imagery.scenes.held_out = without_places(run.imagery.scenes.held_out)
    assert {key for entry in record for key in entry} == {"scene", "blocks", "margin", "trained"}
    assert "620000" not in str(record)
    assert ground_of(scored(run, tmp_path)).equals(held)


def test_training_reads_all_scenes_alike(tmp_path):
    """One is finer, has its bands in another order and a collar, and a mask without a place."""
    values, mask = noise(64, 64, 2), blobs(64, 64)
    for name, right in (("a", 0), ("b", 100)):
        for date in ("before", "after"):
            save_named(values, tmp_path / f"{date}/{name}.tif", ("red", "nir"), **place(right))
        save_geotiff(mask, tmp_path / f"masks/{name}.tif", **place(right))
    fine = np.full((128, 128, 2), (700, 900), np.uint16)
    fine[:, :32] = 0
    for date in ("before", "after"):
        save_named(fine, tmp_path / f"{date}/c.tif", ("nir", "red"), **place(200, size=0.25))
    save(mask.repeat(2, 0).repeat(2, 1), tmp_path / "masks/c.png")
    dataset = dataset_of(training(tmp_path, hold_out_by="nothing"), "train")
    (image, _), labels = dataset.read_sample(dataset.get_data_info(2))
    assert image[:, 17:] == pytest.approx(np.full((64, 47, 2), (900, 700)))
    assert (labels[:, :15] == 255).all()
    assert np.array_equal(labels[:, 17:], mask[:, 17:])
