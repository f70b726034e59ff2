"""Sweeps, ``--tta`` and missed classes of the dense tasks. ``test`` is the sweeps' oracle."""

import json
import shutil

import numpy as np
import pytest
import torch
from mmdet.models import TwoStageDetector
from mmengine.structures import InstanceData
from mmseg.models import EncoderDecoder
from PIL import Image

from mmfractal.apis import evaluate, export, load_config, load_model, sweep
from mmfractal.nn import FractalMamba
from mmfractal.tasks.change.detector import SiameseSegmentor

from .. import synthetic
from ..change.geotiff import save_geotiff
from ..commands import CONFIGS, refusal, run
from ..configs.test_inheritance import boats
from ..ranks import run_on_two_ranks
from ..robustness.test_dense import study
from ..scene_training.sites import blobs, noise, write_pair
from ..scene_training.test_commands import train
from .test_sweep import rows

BRIEF = ("recipe.steps=1", "recipe.validations=1")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def inputs(monkeypatch):
    """The (height, width) of each batch that a backbone sees."""
    seen, forward = [], FractalMamba.forward
    monkeypatch.setattr(
        FractalMamba, "forward", lambda m, x: seen.append(tuple(x.shape[2:])) or forward(m, x)
    )
    return seen


@pytest.fixture
def finds_bright_boxes(monkeypatch):
    """In place of a detector's network: the box of the made-up images, as its input shows it."""

    def predict(self, images, samples, rescale=True):
        [image], [sample] = images, samples
        colours, rows, columns = torch.nonzero(image > 1.5, as_tuple=True)
        box, mask = torch.zeros(0, 4), torch.zeros(1, *sample.ori_shape, dtype=torch.bool)
        if len(rows):
            box = torch.tensor([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
            box = box / torch.tensor(sample.scale_factor).repeat(2)
            left, top, right, bottom = box[0].round().int().tolist()
            mask[:, top:bottom, left:right] = True
        sample.pred_instances = InstanceData(
            bboxes=box.float(),
            masks=mask[: len(box)],
            scores=torch.full((len(box),), 0.9 + 0.05 * bool(sample.get("flip"))),
            labels=colours.sort().values[len(colours) // 2 :][:1],
        )
        return samples

    monkeypatch.setattr(TwoStageDetector, "predict", predict)


@pytest.fixture(scope="module")
def boat_run(tmp_path_factory):
    data, work = boats(tmp_path_factory.mktemp("boats")), tmp_path_factory.mktemp("run")
    few = ("recipe.proposals=8", "recipe.sampled_boxes=8", "recipe.box_head_width=8")
    train("detect", data, work, *BRIEF, *few, "recipe.size=64", "recipe.flip=0.5")
    return data, work


@pytest.fixture(scope="module")
def land_cover(tmp_path_factory):
    """One scene of four bands, in which a class is its brightest band. Blocks are held out."""
    data, work = tmp_path_factory.mktemp("scene"), tmp_path_factory.mktemp("run")
    rows, columns = np.mgrid[:256, :300]
    truth = ((rows // 23 + columns // 9) % 3).astype(np.uint8)
    image = noise(256, 300) + np.uint16(3000) * (np.arange(4) == truth[..., None])
    image[::40, ::3] = 0
    save_geotiff(image, data / "images/site.tif", nodata=0)
    save_geotiff(truth, data / "masks/site.tif")
    train("segment", data, work, *BRIEF, "recipe.auxiliary_width=8", "recipe.flip=0.5")
    return data, work


def scores_of_test(config, data, checkpoint, tta=False, **options):
    config = load_config(config, data_root=data, options={"work_dir": "test", **options})
    return {k.rpartition("/")[2]: v for k, v in evaluate(config, checkpoint, tta=tta).items()}


def test_a_segmentor_scores_as_test_does_at_any_longer_side(tmp_path, inputs, capsys):
    """Its training folder, copied among the scored images, does not count."""
    data = synthetic.write_ade20k(tmp_path / "data", 3)
    train("segment", data, "run", *BRIEF, "recipe.auxiliary_width=8", "recipe.size=48")
    for kind, suffix in (("images", "jpg"), ("annotations", "png")):
        shutil.copy(data / kind / f"training/0.{suffix}", data / kind / f"validation/seen.{suffix}")
    inputs.clear()
    cells = sweep(["run"], data, "out", workers=0)
    assert [(cell.size, cell.images) for cell in cells] == [(s, 3) for s in (32, 48, 64, 96, 128)]
    assert inputs[::3] == [(24, 32), (36, 48), (48, 64), (72, 96), (96, 128)]
    for cell, shorter in ((cells[2], {}), (cells[4], {"recipe.size": 96})):
        expected = scores_of_test("segment", data, "run", **shorter)
        assert cell.scores == {"mIoU": expected["mIoU"], "mAcc": expected["mAcc"]}
    assert list(rows(tmp_path / "out")[0]) == ["model", "size", "mIoU", "mAcc", "images", "note"]

    inputs.clear()
    run("sweep", "run", "--data-root", data, "--sizes", 64, 40, "--out", "out", "--workers", 0)
    assert inputs == 3 * [(30, 40)] and "mIoU / mAcc" in capsys.readouterr().out
    with Image.open(file := data / "annotations/validation/0.png") as mask:
        mask.rotate(180).save(file)
    assert sweep(["run"], data, "out", sizes=[64], workers=0)[0].scores != cells[2].scores


def test_a_detector_scores_as_test_does(boat_run, finds_bright_boxes):
    data, work = boat_run
    small, own = sweep([work], data, "out", sizes=[12, 64], workers=0)
    for cell in (small, own):
        expected = scores_of_test("detect", data, work, **{"recipe.size": cell.size})
        assert cell.scores == pytest.approx(
            {"AP": 100 * expected["bbox_mAP"], "AP50": 100 * expected["bbox_mAP_50"]}
        )
    assert 0 < small.scores["AP"] < own.scores["AP"]


def test_images_without_objects_give_no_score(boat_run):
    [cell] = sweep([boat_run[1]], boat_run[0], "out", sizes=[64], limit=1, workers=0)
    assert "no object" in cell.note


def test_pairs_are_swept_by_tile_and_scale(small_config, pairs, change_checkpoint, inputs):
    options = {"sizes": [16, 32, 64], "scales": [1, 0.5], "workers": 0}
    cells = {(c.size, c.scale): c for c in sweep([change_checkpoint], pairs, "out", **options)}
    # Six pairs of 64 pixels: halved they are one tile each, and else nine tiles of 32.
    assert inputs == (6 + 6 + 54) * [(32, 32)] + 6 * [(64, 64)]
    for tile in (32, 64):
        own = {"model.test_cfg.tile": tile}
        expected = scores_of_test(small_config, pairs, change_checkpoint, **own)
        assert cells[tile, 1].scores == {"F1": expected["F1"], "IoU": expected["IoU"]}
    assert 0 < cells[64, 0.5].scores["F1"] != cells[64, 1].scores["F1"] > 0
    assert "A tile has 32 to 4096 pixels" in cells[16, 1].note


def test_land_cover_is_scored_on_held_out_ground_against_whole_labels(land_cover, monkeypatch):
    data, work = land_cover
    expected = scores_of_test("segment", data, work)
    cells = sweep([work], data, "out", scales=[1], workers=0)
    assert [(c.size, c.scores["mIoU"]) for c in cells] == [(32, expected["mIoU"])]

    seen = []
    monkeypatch.setattr(
        EncoderDecoder, "encode_decode", lambda _, x, *__: seen.append(x.shape[2:]) or x[:, :3]
    )
    blocks = load_model(work).cfg.imagery.scenes.held_out[0]["blocks"]
    [fine] = sweep([work], data, "fine", sizes=[64], scales=[2], workers=0)
    assert max(map(max, seen)) == 64 and fine.scores["mIoU"] > 99
    assert fine.images == sum(-(-h // 32) * -(-w // 32) for *_, h, w in blocks)
    assert "fewer than 32" in sweep([work], data, "fine", sizes=[32], scales=[2])[0].note
    # Stripes of nine pixels do not survive pixels that are eight times as large.
    [coarse] = sweep([work], data, "coarse", sizes=[64], scales=[0.125], workers=0)
    assert coarse.images == len(blocks) and 20 < coarse.scores["mIoU"] < 90


def test_change_in_one_scene_scores_as_test_does(tmp_path, monkeypatch, capsys):
    data = write_pair(tmp_path / "data", blobs())
    save_geotiff(blobs(), data / "masks/site.tif")
    train("change", data, "run", *BRIEF)
    # It finds the change, and false alarms in the noise.
    monkeypatch.setattr(
        SiameseSegmentor,
        "encode_decode",
        lambda _, x, *__: x[:, [0, 4]] * torch.tensor([2, 1]).view(2, 1, 1),
    )
    expected = scores_of_test("change", data, "run")
    [cell] = sweep(["run"], data, "out", scales=[1], workers=0)
    assert 0 < cell.scores["F1"] == expected["F1"] < 100
    study = ("robustness", "run", "--data-root", data, "--out", "study", "--workers", 0)
    assert "8-bit RGB" in refusal(capsys, *study, "--only", "clean")


@pytest.mark.slow
def test_salient_objects_score_as_test_does(tmp_path):
    data, config = (
        synthetic.write_saliency_pairs(tmp_path / "data", 4),
        CONFIGS / "examples/pgnet.py",
    )
    few = {f"{split}_dataloader.dataset.indices": None for split in ("train", "test")}
    few |= {"train_dataloader.batch_size": 2, "model.cnn.init_cfg": None, "allow_repeats": True}
    flags = ("--data-root", data, "--work-dir", "run", "--max-steps", 1, "--no-validate")
    run("train", config, *flags, "--cfg-options", *(f"{k}={v}" for k, v in few.items()))
    expected = scores_of_test(config, data, "run", **few)
    [cell] = sweep(["run"], data, "out", sizes=[160], workers=0)
    assert cell.scores == pytest.approx({"maxF": 100 * expected["maxF"], "BDE": expected["BDE"]})


@pytest.mark.slow
def test_a_study_corrupts_the_held_out_windows_of_a_scene(tmp_path):
    """Those at its right edge are narrower than the corruptions' smallest image."""
    truth = blobs(256, 300)
    save_geotiff(
        synthetic.noise(256, 300) // 2 + 100 * truth[..., None], tmp_path / "d/images/a.tif"
    )
    save_geotiff(truth, tmp_path / "d/masks/a.tif")
    train("segment", "d", "run", *BRIEF, "recipe.auxiliary_width=8")
    found = study("run", "--data-root", "d", out=tmp_path / "out")
    expected = scores_of_test("segment", "d", "run")["mIoU"]
    assert found["clean", "", "mIoU"] == pytest.approx(expected, abs=1e-3)
    assert found["corruptions", "fog severity=5", "mIoU"] > 0


@pytest.mark.slow
def test_two_ranks_give_the_table_of_one(land_cover, tmp_path):
    data, work = land_cover
    options = ("sweep", work, "--data-root", data, "--sizes", 16, 64, "--scales", 0.1, 1)
    run(*options, "--workers", 1, "--out", "one")
    run_on_two_ranks(*options, "--workers", 0, "--out", tmp_path / "two")
    assert rows(tmp_path / "one") == rows(tmp_path / "two")
    assert [bool(row["note"]) for row in rows(tmp_path / "two")] == [True, False] * 2


def test_a_mirrored_view_finds_the_same_boxes_and_masks(boat_run, finds_bright_boxes):
    """Those of the mirror images score highest, and so are the ones that stay."""
    data, work = boat_run
    scores = scores_of_test("detect", data, work, tta=True)
    assert scores["bbox_mAP_75"] == scores["segm_mAP_75"] == 1
    assert scores["bbox_mAP"] >= 0.9


def test_a_card_keeps_scores_under_other_conditions_apart(boat_run, finds_bright_boxes):
    data, work = boat_run
    plain = scores_of_test("detect", data, work, work_dir="work_dirs/a")
    scores_of_test("detect", data, work, work_dir="work_dirs/b", tta=True)
    scores_of_test("detect", data, work, work_dir="work_dirs/c", **{"recipe.size": 16})
    found = {k.partition(",")[0]: v for k, v in export(work, "model")["scores"].items()}
    assert found["Test at 64 pixels"]["coco/bbox_mAP"] == plain["bbox_mAP"]
    assert {"Test at 64 pixels with augmentation", "Test at 16 pixels"} < found.keys()


def test_the_views_of_a_scene_meet_on_its_labels(land_cover, monkeypatch):
    seen = []
    monkeypatch.setattr(
        EncoderDecoder, "encode_decode", lambda _, x, *__: seen.append(x) or x[:, :3]
    )
    assert scores_of_test("segment", *land_cover, tta=True)["mIoU"] > 99
    assert torch.equal(seen[0], seen[3].flip(-1)) and seen[2].shape[-1] > seen[0].shape[-1]


@pytest.mark.parametrize(
    ("name", "write", "options", "widths"),
    [
        ("classify", synthetic.write_class_folders, ["recipe.framing=crop"], [40, 32, 48]),
        ("segment", lambda root: synthetic.write_ade20k(root, 2), [], [53, 43, 64]),
        ("change", None, [], 2 * [64, 64, 96]),
    ],
)
def test_each_recipe_has_views_and_mirrors_only_as_trained(
    name, write, options, widths, pairs, tmp_path, inputs
):
    data = write(tmp_path / "data") if write else pairs
    small = ["recipe.size=40", "recipe.batch_size=2", "recipe.arch.embed_dims=8", *BRIEF, *options]
    small += ["recipe.arch.depths=[1,1,1,1]"]
    flags = ("--data-root", data, "--work-dir", "run")
    run("train", name, *flags, "--cfg-options", *small)
    inputs.clear()
    run("test", name, "run", *flags, "--tta", "--out", "scores.json", "--show-dir", "shown")
    assert list((tmp_path / "shown").rglob("*.*g"))
    assert [width for _, width in inputs] == len(inputs) // len(widths) * widths != []
    assert json.loads((tmp_path / "scores.json").read_text())


@pytest.mark.parametrize(("bands", "missed"), [([0, 1, 2], None), ([0, 1, 1], ": 2. Train")])
def test_training_names_a_class_that_is_never_predicted(
    land_cover, monkeypatch, capsys, bands, missed
):
    monkeypatch.setattr(EncoderDecoder, "encode_decode", lambda _, x, *__: x[:, bands])
    train("segment", land_cover[0], "run", *BRIEF, "recipe.auxiliary_width=8")
    lines = [line for line in capsys.readouterr().out.splitlines() if "NEVER PREDICTED" in line]
    assert [missed in line for line in lines] == [True] * bool(missed)
