import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope
from numpy.testing import assert_array_equal

from mmfractal.apis import load_config
from mmfractal.errors import UserError
from mmfractal.registry import DATASETS
from mmfractal.tasks.change import dataset as change
from mmfractal.tasks.change.transforms import JitterDates
from tests.commands import CONFIGS

from .geotiff import from_origin, save_geotiff
from .synthetic import make_pair, save

PLAIN = [{"type": "mmfractal.LoadPair"}, {"type": "mmfractal.PackPair"}]


def build(root, pipeline=PLAIN, **options):
    with DefaultScope.overwrite_default_scope("mmseg"):
        options = {"data_root": str(root), "pipeline": pipeline, **options}
        return DATASETS.build({"type": "mmfractal.ChangeDataset", **options})


def write(place, folders=("A", "B", "label"), suffixes=(".png",) * 3, stems=("p.1", "p.2")):
    for stem in stems:
        before, after, mask = make_pair(seed=int(stem[-1]))
        for folder, suffix, array in zip(folders, suffixes, (before, after, mask), strict=True):
            save(array, place / folder / f"{stem}{suffix}")


def assert_holds(dataset, *seeds):
    assert len(dataset) == len(seeds)
    for index, seed in enumerate(seeds):
        before, after, mask = make_pair(seed=seed)
        item = dataset[index]
        assert_array_equal(item["inputs"].permute(1, 2, 0), np.dstack([before, after]))
        assert_array_equal(item["data_samples"].gt_sem_seg.data[0], mask)


@pytest.mark.parametrize("folders", [("A", "B", "label"), ("T1", "T2", "GT"), ("a", "b", "Label")])
def test_a_folder_per_split_with_any_suffixes(tmp_path, folders):
    write(tmp_path / "train", folders, (".PNG", ".tif", ".bmp"))
    (tmp_path / "train" / folders[0] / "._p.1.png").write_bytes(b"left by macOS")
    assert_holds(build(tmp_path), 1, 2)


def test_folders_of_other_names(tmp_path):
    write(tmp_path / "dated/train", ("march_2019", "june_2024", "outlines"))
    assert_holds(build(tmp_path / "dated"), 1, 2)
    write(tmp_path / "open/train", folders := ("wet", "dry", "truth"))
    with pytest.raises(UserError, match=r"folders=EARLIER.*before,after,label,split,group$"):
        build(tmp_path / "open")
    assert_holds(build(tmp_path / "open", folders=folders), 1, 2)


@pytest.mark.parametrize("text", ["p.3.png\np.1.png\n", "\ufeffp.3.PNG\r\n\r\n  p.1 \r\n\r\n"])
@pytest.mark.parametrize(("place", "name"), [("", "list/val.txt"), ("val", "val_set.TXT")])
def test_lists(tmp_path, text, place, name):
    write(tmp_path / place, stems=("p.1", "p.2", "p.3"))
    (tmp_path / "list").mkdir()
    (tmp_path / name).write_bytes(text.encode())
    assert_holds(build(tmp_path, split="val"), 3, 1)


def test_flat_folders_are_not_every_split(tmp_path):
    write(tmp_path)
    train, val, test = (build(tmp_path, split=split) for split in ("train", "val", "test"))
    names = [{d.get_data_info(i)["name"] for i in range(len(d))} for d in (train, val, test)]
    assert names[0] and names[1] and not names[0] & names[1]
    assert (names[2], test.metainfo["split"]) == (names[1], "val")
    (tmp_path / "train_set.txt").write_text("p.1")
    with pytest.raises(UserError, match=r"no val split, only train"):
        build(tmp_path, split="test")


def test_names_come_from_any_split_and_first_from_their_own(tmp_path):
    write(tmp_path / "train", stems=("p.1", "p.2"))
    write(tmp_path / "test", stems=("p.2", "p.3"))
    dataset = build(tmp_path, names=["p.3", "p.2"])
    assert_holds(dataset, 3, 2)
    assert dataset.get_data_info(1)["img_path"] == str(tmp_path / "train/B/p.2.png")
    with pytest.raises(UserError, match=r"p\.2, which could be"):
        build(tmp_path, split="val", names=["p.2"])
    with pytest.raises(UserError, match=r"p\.4, which is no"):
        build(tmp_path, names=["p.4"])


def test_bit_s_real_layout(shared):
    root = shared / "data/LEVIR-CD-256"
    assert [len(build(root, split=split)) for split in ("train", "val", "test")] == [3, 1, 7]


@pytest.mark.parametrize("folder", ["A", "B", "label"])
def test_a_missing_partner_is_named(tmp_path, folder):
    write(tmp_path / "train")
    (tmp_path / "train" / folder / "p.2.png").unlink()
    with pytest.raises(UserError, match=rf"train/{folder} has no \w+ for .*p\.2\.png"):
        build(tmp_path)


def test_a_mask_of_another_size_or_place_is_named(tmp_path):
    before, after, mask = make_pair()
    for folder, array in (("A", before), ("B", after), ("label", mask[:60])):
        save_geotiff(array, tmp_path / "train" / folder / "p.tif")
    with pytest.raises(UserError, match=r"B/p\.tif are 64x64.*label/p\.tif is 64x60"):
        build(tmp_path)[0]
    save_geotiff(mask, tmp_path / "train/label/p.tif", transform=from_origin(0, 9, 0.5, 0.5))
    with pytest.raises(UserError, match=r"label/p\.tif.*georeferencing"):
        build(tmp_path)[0]


@pytest.mark.parametrize(
    ("convert", "cause"),
    [(lambda a: a * np.uint16(16), "3 bands of uint16"), (lambda a: a[..., 0], "1 bands of uint8")],
)
def test_a_pair_unlike_the_others_is_named(tmp_path, convert, cause):
    write(tmp_path / "train", stems=("p.1",))
    *dates, mask = make_pair()
    for stem, arrays in (("p.2", map(convert, dates)), ("p.3", map(np.float32, dates))):
        for folder, array in zip(("A", "B", "label"), (*arrays, mask), strict=True):
            save_geotiff(array, tmp_path / "train" / folder / f"{stem}.tif")
    dataset = build(tmp_path)
    with pytest.raises(UserError, match=rf"p\.2\.tif has {cause}, but .*p\.1\.png"):
        dataset.check_sample(dataset.get_data_info(1))
    assert dataset.check_sample(dataset.get_data_info(2)) == {0, 1}


def test_size_limit(pairs, monkeypatch):
    monkeypatch.setattr(change, "MAX_LABELLED_VALUES", 64 * 64 * 3 - 1)
    with pytest.raises(UserError, match="cut them into tiles"):
        build(pairs)[0]


def test_no_data_in_either_date_is_ignored(tmp_path):
    before, after, mask = make_pair()
    before[:4], after[:, :6] = 0, 0
    for folder, array in (("A", before), ("B", after), ("label", mask)):
        save_geotiff(array, tmp_path / "train" / folder / "p.tif", nodata=0)
    mask[:4], mask[:, :6] = 255, 255
    item = build(tmp_path)[0]
    assert_array_equal(item["data_samples"].gt_sem_seg.data[0], mask)
    assert_array_equal(item["inputs"].isnan(), np.broadcast_to(mask == 255, (6, 64, 64)))


def test_the_recipe_moves_both_dates_and_the_mask_alike(tmp_path):
    place = np.arange(280 * 300, dtype=np.float32).reshape(280, 300)
    mask = make_pair(280, 300)[2]
    for folder, array in (("A", place), ("B", -place), ("label", mask)):
        save_geotiff(array, tmp_path / "train" / folder / "p.tif")
    pipeline = load_config(CONFIGS / "_base_/change_detection.py").train_pipeline
    dataset = build(tmp_path, [{**pipeline[0], "cache": True}, *pipeline[1:]])
    np.random.seed(0)
    orientations = set()
    for item in (dataset[0] for _ in range(40)):
        before, after = item["inputs"].long()
        assert before.shape == (256, 256)
        assert torch.equal(after, -before)
        assert_array_equal(item["data_samples"].gt_sem_seg.data[0], mask.ravel()[before])
        orientations.add((int(before[0, 1] - before[0, 0]), int(before[1, 0] - before[0, 0])))
    assert len(orientations) == 8


def test_jitter_treats_each_date_on_its_own_and_keeps_no_data():
    date = make_pair()[0].astype(np.float32) * 100
    date[:3] = np.nan
    image = np.dstack([date, date])
    np.random.seed(0)
    ratio = JitterDates(brightness=0.2, contrast=0, tint=0)({"img": image})["img"] / image
    assert_array_equal(np.isnan(ratio), np.isnan(image))
    factors = ratio[3, 0, ::3]
    np.testing.assert_allclose(ratio[3:], np.broadcast_to(factors.repeat(3), (61, 64, 6)), 1e-5)
    assert 0.8 <= factors.min() < factors.max() - 0.01 <= 1.2
    assert_array_equal(image[..., :3], date)
