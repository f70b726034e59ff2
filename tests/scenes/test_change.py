import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import ndimage

from mmfractal.apis import evaluate, export, load_config, load_model, predict_change, predict_pairs
from mmfractal.errors import UserError
from tests.change.geotiff import UTM, save_geotiff
from tests.change.synthetic import knowing_the_rule, make_pair, save
from tests.commands import open_checkpoint, refusal, run
from tools.measure.other_zone import compare

from .files import place, read_back, save_bands, save_scaled, save_vrt

BEFORE, AFTER, TRUTH = make_pair(96, 128, seed=20)


@pytest.fixture(scope="module")
def model(change_checkpoint):
    return load_model(change_checkpoint)


@pytest.fixture(scope="module")
def plain(model):
    """The mask of the same pair as arrays."""
    mask = predict_change(model, BEFORE, AFTER)
    assert 0.02 < mask.mean() < 0.5
    return mask


@pytest.fixture
def before(tmp_path):
    return save_geotiff(BEFORE, tmp_path / "before.tif")


def predicted(model, before, after, out, **options):
    """The record, and the (H, W) mask."""
    (record,) = predict_pairs(model, before, after, out / "out", **options)
    return record, read_back(out / "out" / record["mask"])[0][..., 0]


def test_a_date_in_the_next_zone_agrees_with_one_warped_back(change_checkpoint, tmp_path):
    model = knowing_the_rule(load_model(change_checkpoint))
    before, after, truth = make_pair(160, 192, seed=3)
    figures, mask = compare(model, before, after, tmp_path)
    assert figures["IoU with the pair warped back"] >= 0.9
    assert 0.1 < figures["no data"] < 0.4
    assert figures["no data differs"] < 0.001
    changed, truth = mask == 255, truth.astype(bool) & (mask != 127)
    assert (changed & truth).sum() / (changed | truth).sum() > 0.9


def test_a_shifted_date_is_predicted_over_the_overlap(model, before, tmp_path):
    after = np.pad(AFTER, ((0, 9), (0, 9), (0, 0)), "edge")[20:, 30:]
    after = save_geotiff(after, tmp_path / "after.tif", **place(15, 10))
    record, mask = predicted(model, before, after, tmp_path)
    outside = np.ones(TRUTH.shape, bool)
    outside[20:, 30:] = False
    assert_array_equal(mask == 127, outside)
    by_hand = np.where(outside[..., None], np.nan, AFTER)
    assert_array_equal(mask == 255, predict_change(model, BEFORE, by_hand))
    (note,) = record["notes"]
    assert note.startswith(f"Resampled {after} (107x85 pixels of 0.5 m from (620015, 3349990) in")


@pytest.mark.parametrize(
    ("after", "profile"),
    [
        (np.pad(AFTER, ((4, 9), (6, 9), (0, 0))), place(-3, -2)),
        (AFTER, {"crs": "EPSG:32614+5773"}),
    ],
    ids=["larger", "with heights"],
)
def test_the_same_pixels_give_the_same_mask(model, plain, before, tmp_path, after, profile):
    after = save_geotiff(after, tmp_path / "after.tif", **profile)
    assert_array_equal(predicted(model, before, after, tmp_path)[1], plain * 255)


def test_a_coarser_date_is_brought_to_the_earlier_grid(model, before, tmp_path):
    coarse = AFTER[::2, ::2]
    after = save_geotiff(coarse, tmp_path / "after.tif", **place(size=1))
    record, mask = predicted(model, before, after, tmp_path)
    assert record["no_data_pixels"] == 0
    bilinear = ndimage.zoom(coarse.astype("f4"), (2, 2, 1), order=1, mode="nearest", grid_mode=True)
    assert_array_equal(mask == 255, expected := predict_change(model, BEFORE, bilinear))
    assert expected.any()


def test_a_declared_offset_is_no_change(model, plain, tmp_path):
    before = save_scaled(BEFORE.astype("u2"), tmp_path / "a.tif", 1e-4, 0)
    after = save_scaled(AFTER.astype("u2") + 1000, tmp_path / "b.tif", 1e-4, -0.1)
    record, mask = predicted(model, before, after, tmp_path)
    assert_array_equal(mask, plain * 255)
    assert "offset 0," in record["notes"][0]
    assert "offset -0.1." in record["notes"][0]


def test_folders_of_bands_and_vrts_over_them(model, plain, tmp_path):
    folders, vrts = [], []
    for name, date in (("2023", BEFORE), ("2024", AFTER)):
        folders.append(save_bands(date, tmp_path / name / "site.SAFE"))
        sources = [f"site.SAFE/{band}.tif" for band in ("B02", "B03", "B04")]
        vrts.append(save_vrt(tmp_path / name / "stack.vrt", sources, 128, 96))
    for dates in (folders, vrts, (folders[0], vrts[1])):
        assert_array_equal(predicted(model, *dates, tmp_path)[1], plain * 255)
    records = predict_pairs(model, tmp_path / "2023", tmp_path / "2024", tmp_path / "all")
    masks = [record["mask"] for record in records]
    assert masks == ["change_masks/site.SAFE.tif", "change_masks/stack.tif"]
    save_bands(BEFORE, tmp_path / "2023/alone")
    with pytest.raises(UserError, match=r"no scene for .*2023/alone"):
        predict_pairs(model, tmp_path / "2023", tmp_path / "2024", tmp_path / "all")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("dtype", "filler"), [("i2", -9999), ("u2", 0), ("f4", float(np.finfo("f4").min))]
)
def test_undeclared_filler_is_no_data(model, before, tmp_path, dtype, filler):
    after = AFTER.astype(dtype)
    after[:, :32] = filler
    path = save_geotiff(after, tmp_path / "after.tif")
    record, mask = predicted(model, before, path, tmp_path)
    assert (record["no_data_pixels"], "warnings" in record) == (96 * 32, False)
    declared = save_geotiff(after.astype("f8"), tmp_path / "declared.tif", nodata=filler)
    assert_array_equal(mask, predicted(model, before, declared, tmp_path)[1])


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_threshold_probabilities_and_least_area(model, plain, tmp_path, suffix):
    write = save_geotiff if suffix == "tif" else save
    files = write(BEFORE, tmp_path / f"a.{suffix}"), write(AFTER, tmp_path / f"b.{suffix}")
    chances = predict_change(model, BEFORE, AFTER, probabilities=True)
    threshold = float(np.quantile(chances.astype(float), 0.6))  # in the noise, so with specks
    record, mask = predicted(model, *files, tmp_path, threshold=threshold, probabilities=True)
    assert_array_equal(read_back(tmp_path / "out" / record["probabilities"])[0][..., 0], chances)
    assert ((mask == 255) != (chances > threshold)).sum() <= 1

    def sizes(mask):
        parts = (ndimage.label(mask == value)[0] for value in (0, 255))
        return np.concatenate([np.bincount(part.ravel())[1:] for part in parts])

    area = 40 * (0.25 if suffix == "tif" else 1)
    record, sieved = predicted(model, *files, tmp_path, threshold=threshold, min_area=area)
    assert sizes(mask).min() < 40 <= sizes(sieved).min()
    assert 0 < (sieved != mask).sum() <= sizes(mask)[sizes(mask) < 40].sum()
    assert record["changed_pixels"] == (sieved == 255).sum()
    assert not list(tmp_path.rglob("*.partial"))


pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def store(date, path, scale=1e-4, offset=0.0, **profile):
    """As bands 4, 2 and 1 of four, with undeclared filler along the top."""
    values = np.dstack([date[..., 2], date[..., 1], date[..., 0] * 0 + 9, date[..., 0]])
    values = np.round((values * 1e-4 - offset) / scale).astype("i2")
    values[:4] = -9999
    return save_scaled(values, path, scale, offset, **profile)


@pytest.fixture(scope="module")
def trained(small_config, change_checkpoint, tmp_path_factory):
    """The same weights, by a run on scenes that need reading options. Its splits' units differ."""
    root = tmp_path_factory.mktemp("scenes")
    for split, offset in (("train", 0), ("val", -0.1), ("test", -0.1)):
        store(BEFORE, root / split / "A/p.tif", offset=offset)
        store(AFTER, root / split / "B/p.tif", offset=offset)
        save_geotiff(TRUTH, root / split / "label/p.tif")
    options = ["train_dataloader.dataset.bands=[4,2,1]", "train_dataloader.dataset.no_data=-9999"]
    options += [f"load_from={change_checkpoint}", "optim_wrapper.optimizer.lr=0"]
    folders = ("--data-root", root, "--work-dir", root / "run")
    run("train", small_config, *folders, "--cfg-options", "train_cfg.max_iters=1", *options)
    return root, root / "run/iter_1.pth"


def test_a_checkpoint_reads_as_its_training_did(trained, small_config, tmp_path):
    root, checkpoint = trained
    files = [store(d, tmp_path / f"{i}.tif", 5e-5, -0.2) for i, d in enumerate((BEFORE, AFTER))]
    dates = np.array([BEFORE, AFTER], float)
    dates[:, :4] = np.nan
    expected = predict_change(load_model(checkpoint), *dates, bands=())
    assert expected.any()
    export(checkpoint, tmp_path / "slim.pth")
    for source, config in (
        (checkpoint, None),
        (checkpoint, small_config),
        (tmp_path / "slim.pth", None),
    ):
        record, mask = predicted(load_model(source, config=config), *files, tmp_path)
        assert_array_equal(mask == 255, expected)
        assert (record["no_data_pixels"], "warnings" in record) == (4 * 128, False)

    config = load_config(small_config, data_root=root, options={"work_dir": str(tmp_path)})
    scores = evaluate(config, checkpoint, show_dir=tmp_path / "shown")
    hits, union = (expected & TRUTH)[4:].sum(), (expected | TRUTH)[4:].sum()
    assert scores["test/IoU"] == pytest.approx(100 * hits / union, abs=0.01)


def test_another_resolution_is_resampled(trained, tmp_path, capsys):
    def predict(size, *flags):
        dates = (date[::step, ::step] for date in (BEFORE, AFTER) for step in [round(size * 2)])
        files = [store(d, tmp_path / f"{i}.tif", **place(size=size)) for i, d in enumerate(dates)]
        run("predict", trained[1], *files, "--out", tmp_path / "out", *flags)
        (record,) = json.loads((tmp_path / "out/predictions.json").read_text())
        return record, read_back(tmp_path / "out" / record["mask"])[1]

    assert predict(0.7)[1]["transform"].a == 0.7
    assert predict(1, "--resolution", 2)[1]["transform"].a == 2
    record, profile = predict(1)
    assert ("warnings" in record, record["notes"][0][:9]) == (False, "Resampled")
    assert (profile["transform"], profile["height"]) == (UTM["transform"], 96)
    coarse = store(BEFORE, tmp_path / "coarse.tif", **place(size=10))
    message = refusal(capsys, "predict", trained[1], coarse, coarse, "--out", tmp_path / "out")
    assert "pixels of 10 m, and the training images of 0.5 m" in message
    pngs = save(BEFORE, tmp_path / "a.png"), save(AFTER, tmp_path / "b.png")
    flags = ("--out", tmp_path / "out", "--resolution", 1, "--bands", "1,2,3")
    assert "a.png has no CRS" in refusal(capsys, "predict", trained[1], *pngs, *flags)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, -0.1)])
def test_a_checkpoint_from_before_units_sees_stored_values(
    change_checkpoint, small_config, tmp_path, scale, offset
):
    stored = open_checkpoint(change_checkpoint)
    del stored["config"]["imagery"]
    torch.save(stored, tmp_path / "old.pth")
    model = load_model(tmp_path / "old.pth")
    before, after, truth = make_pair(seed=5)
    # As release 0.1.0 computes it, for a pair of one tile.
    inputs = torch.from_numpy(np.dstack([before, after])).permute(2, 0, 1)[None].float()
    normaliser = model.data_preprocessor
    with torch.no_grad():
        logits = model.encode_decode((inputs - normaliser.mean) / normaliser.std)[0]
    expected = (logits[1] > logits[0]).numpy()
    assert expected.any()

    files = [
        save_scaled(date, tmp_path / f"data/test/{folder}/p.tif", scale, offset)
        for folder, date in (("A", before), ("B", after))
    ]
    record, mask = predicted(model, *files, tmp_path)
    assert_array_equal(mask, expected * 255)
    assert not record.keys() & {"notes", "warnings"}
    save_geotiff(truth, tmp_path / "data/test/label/p.tif")
    config = load_config(
        small_config, data_root=tmp_path / "data", options={"work_dir": str(tmp_path)}
    )
    iou = 100 * (expected & truth).sum() / (expected | truth).sum()
    assert evaluate(config, tmp_path / "old.pth")["test/IoU"] == pytest.approx(iou, abs=0.01)
