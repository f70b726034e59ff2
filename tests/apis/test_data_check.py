import json
import shutil

import numpy as np
import pytest
from PIL import Image

from mmfractal.apis import check_data, load_config
from mmfractal.cli import main

from .. import synthetic
from ..change.geotiff import save_geotiff
from ..change.synthetic import make_pair


def check(config, data, folder, **options):
    return check_data(
        load_config(config, data_root=data, options=options), folder / "out", workers=0
    )


def assert_names(faults, *files):
    assert len(faults) == len(files), faults
    assert all(any(name in fault for fault in faults) for name in files), faults


def test_counts_and_statistics_equal_numpys(tmp_path):
    data = synthetic.write_class_folders(tmp_path / "data")
    (data / "train/bee/0.png").unlink()
    report = check("digits", data, tmp_path)
    assert list(report) == ["train", "val"]
    assert report["train"]["classes"] == [("ant", 8), ("bee", 7), ("cow", 8)]
    pixels = np.concatenate([Image.open(p) for p in data.glob("train/*/*")]).reshape(-1, 3)
    for name in ("mean", "std", "min", "max"):
        assert report["train"]["bands"][name] == pytest.approx(getattr(pixels, name)(0), rel=1e-4)
    assert np.asarray(Image.open(tmp_path / "out/samples.png")).std() > 20


def test_every_damaged_image_is_named_and_the_rest_counted(tmp_path, capsys):
    data = synthetic.write_class_folders(tmp_path / "data")
    damaged = [*sorted(data.glob("train/ant/*"))[:7], data / "val/cow/1.png"]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:200])
    assert main(["check-data", "digits", f"--data-root={data}", f"--out={tmp_path}"]) == 1
    printed = capsys.readouterr()
    assert all(str(path) in printed.err for path in damaged)
    assert "train: 17 of 24 samples are sound" in printed.out
    assert len(json.loads((tmp_path / "data.json").read_text())["train"]["faults"]) == 7


def test_masks_are_counted_and_every_mismatch_named(segmentor, tmp_path):
    data = shutil.copytree(segmentor.data, tmp_path / "data")
    masks = data / "annotations/validation"
    (masks / "0.png").unlink()
    (data / "images/validation/1.jpg").unlink()
    synthetic.save(np.ones((5, 5), np.uint8), masks / "2.png")
    synthetic.save(np.full((48, 64), 200, np.uint8), masks / "3.png")
    options = {"train_dataloader.dataset.indices": None}
    train = check(segmentor.config, data, tmp_path, **options)["train"]
    assert_names(train["faults"], "no mask for 0", "no image for 1", "2.png", "3.png")
    stored = np.array([Image.open(masks / f"{index}.png") for index in range(4, 9)])
    counts = {name: count for name, count in train["classes"] if count}
    expected = {"wall": 1, "sky": 3, "(ignored)": 0}
    assert counts == {name: (stored == value).sum() for name, value in expected.items()}


def test_every_faulty_annotation_is_named(detector, tmp_path):
    data = shutil.copytree(detector.data, tmp_path / "data")
    file = data / "annotations/instances_val2017.json"
    content = json.loads(file.read_text())
    content["annotations"][2]["category_id"] = 999
    del content["annotations"][3]["bbox"], content["annotations"][3]["segmentation"]
    file.write_text(json.dumps(content))
    (data / "val2017/7.jpg").unlink()
    train = check(detector.config, data, tmp_path)["train"]
    assert_names(train["faults"], "annotation 3 ", "annotation 4 ", "7.jpg")
    assert train["classes"][:3] == [("person", 2), ("bicycle", 3), ("car", 0)]


def write_unsplit_pairs(root, count=7):
    """Four bands, with a corner of no data. The first pair has no mask."""
    images = []
    for seed in range(count):
        *dates, mask = make_pair(seed=seed)
        for name, date in zip(("before", "after"), dates, strict=True):
            images.append(np.dstack([date, date[..., 0]]).astype(np.uint16) * 12)
            images[-1][:4, :4] = 0
            save_geotiff(images[-1], root / name / f"{seed}.tif", nodata=0)
        if seed:
            synthetic.save(mask, root / "masks" / f"{seed}.png")
    return np.reshape(images, (count, -1, 4))


def test_unsplit_pairs_get_a_held_out_share_and_statistics_without_no_data(tmp_path):
    pixels = write_unsplit_pairs(tmp_path / "data")
    report = check("custom-change-detection", tmp_path / "data", tmp_path)
    assert [(split["samples"], split["faults"]) for split in report.values()] == [(5, []), (1, [])]
    learnt = pixels[[1, 2, 3, 4, 6]]
    known = learnt[learnt.any(2)]
    assert report["train"]["bands"]["mean"] == pytest.approx(known.mean(0), rel=1e-4)
    assert report["train"]["classes"][2] == ("(ignored)", 5 * 16)


def test_each_faulty_pair_is_named_once(tmp_path):
    write_unsplit_pairs(data := tmp_path / "data")
    (data / "before/1.tif").write_text("damaged")
    (data / "after/2.tif").unlink()
    save_geotiff(np.ones((64, 64, 4), np.uint16), data / "after/3.tif", crs="EPSG:32615")
    train = check("custom-change-detection", data, tmp_path)["train"]
    assert_names(train["faults"], "before/1.tif", "2.tif", "after/3.tif")
    assert train["readable"] == 2


def test_bands_that_do_not_fit_the_model_are_a_fault(small_config, tmp_path):
    write_unsplit_pairs(tmp_path / "data")
    [fault] = check(small_config, tmp_path / "data", tmp_path)["train"]["faults"]
    assert "in_channels=4" in fault
