import json
import math

import numpy as np
import pytest
from scipy import ndimage, stats

from mmfractal.analysis import replication
from mmfractal.analysis.replication import ROWS, Protocol, Run, replicate
from mmfractal.analysis.replication_report import format_tables
from mmfractal.data.dots import Dots, draw_dots
from mmfractal.errors import UserError

from ..commands import refusal, run

SHORT = Protocol(("32x32", "32x64"), (48,), steps=4, warm_steps=4, test_images=3)


@pytest.mark.parametrize("size", [(256, 256), (200, 400)])
def test_the_answers_follow_from_the_picture(size):
    cells = np.stack(np.meshgrid(*(np.arange(2, s, 4) for s in size), indexing="ij"), axis=2)
    for seed in range(5):
        image, answer = draw_dots("nearest", size, [seed])
        centres = np.array([ndimage.center_of_mass(image[..., b]) for b in range(4)]) + 0.5
        assert image.sum((0, 1)) == pytest.approx([math.pi * (min(size) / 20) ** 2] * 4, rel=0.03)
        nearest = np.linalg.norm(cells[:, :, None] - centres, axis=3).argmin(2)
        assert (answer == nearest).mean() > 0.99  # a drawn dot's centre is known to a tenth

        image, answer = draw_dots("direction", size, [seed])
        assert not image[..., 1:].any()
        names = np.array(Dots("direction", 1).metainfo["classes"])[answer]
        is_up, is_left = np.moveaxis(centres[0] < cells, 2, 0)
        expected = np.char.add(np.where(is_up, "up ", "down "), np.where(is_left, "left", "right"))
        assert (names == expected).mean() > 0.97


def test_multi_scale_batches_take_turns():
    dots = Dots("nearest", 8, size=16, other_sizes=(32, (8, 12)), batch_size=2)
    shapes = [dots[index]["img"].shape[:2] for index in range(8)]
    assert shapes == [(16, 16)] * 2 + [(32, 32)] * 2 + [(8, 12)] * 2 + [(16, 16)] * 2


def test_the_rows_are_those_of_tables_vii_to_ix(tmp_path):
    found = {}
    for row in ROWS:
        config = Run("nearest-dot", row, 3, tmp_path, Protocol()).config(row, 7, tmp_path)
        options, data = config.model.backbone, config.train_dataloader.dataset
        defaults = {"curve": "hilbert", "fhsc": "hilbert", "rope": "fractal", "d_state": 6}
        found[row] = (*(options.get(*pair) for pair in defaults.items()), "other_sizes" in data)
        assert data.seed == config.randomness.seed == 3 != config.test_dataloader.dataset.seed
    assert found == {
        "vmamba": ("raster", None, None, 1, False),
        "raster": ("raster", None, None, 6, False),
        "raster-multiscale": ("raster", None, None, 6, True),
        "hilbert": ("hilbert", None, None, 6, False),
        "edges-random": ("hilbert", "random", None, 6, False),
        "edges-uniform": ("hilbert", "uniform", None, 6, False),
        "hilbert-fhsc": ("hilbert", "hilbert", None, 6, False),
        "rope-1d": ("hilbert", "hilbert", "1d", 6, False),
        "rope-2d": ("hilbert", "hilbert", "2d", 6, False),
        "full": ("hilbert", "hilbert", "fractal", 6, False),
        "coil": ("coil", "hilbert", "fractal", 6, False),
        "meurthe": ("meurthe", "hilbert", "fractal", 6, False),
    }


@pytest.mark.slow
def test_worker_processes_give_the_scores_of_this_one(tmp_path):
    options = {"tasks": ["dot-direction"], "rows": ["full"], "seeds": 2, "protocol": SHORT}
    apart = replicate(tmp_path / "apart", **options)["scores"]["dot-direction"]["full"]
    here = Run("dot-direction", "full", 1, tmp_path / "here", SHORT)
    replication._train_and_test(here)
    assert here.stored_scores() == apart[1] != apart[0]


def test_a_second_call_runs_only_what_is_missing(tmp_path, monkeypatch):
    started = []

    def in_this_process(runs, jobs):
        started.extend((run.row, run.seed) for run in runs)
        return map(replication._train_and_test, runs)

    monkeypatch.setattr(replication, "_completing", in_this_process)
    options = {"tasks": ["nearest-dot"], "seeds": 1, "protocol": SHORT}
    first = replicate(tmp_path, rows=["vmamba"], **options)
    both = replicate(tmp_path, rows=["raster-multiscale", "vmamba"], **options)
    assert started == [("vmamba", 0), ("raster-multiscale", 0)]
    [scores] = first["scores"]["nearest-dot"]["vmamba"]
    assert both["scores"]["nearest-dot"]["vmamba"] == [scores]
    assert list(scores["warm start"]) == ["converted", "fine-tuned", "from scratch"]
    # So short a training leaves the state unused, and then the conversion changes next to nothing.
    assert scores["warm start"]["converted"] == pytest.approx(scores["32x32"], abs=1)
    assert json.loads((tmp_path / "replication.json").read_text())["scores"] == both["scores"]
    with pytest.raises(UserError, match="another protocol"):
        replicate(tmp_path, rows=["vmamba"], tasks=["nearest-dot"], seeds=1)


def test_a_gain_has_the_interval_of_a_paired_test():
    raster, hilbert = [50, 60, 75, 52], [55, 61, 83, 54]
    rows = {
        row: [{"8x8": score, "no state": 25} for score in scores]
        for row, scores in (("raster", raster), ("hilbert", hilbert))
    }
    text = format_tables({"protocol": {"sizes": ["8x8"]}, "scores": {"task": rows}})
    low, high = stats.ttest_rel(hilbert, raster).confidence_interval()
    assert f"+4.0 ± {(high - low) / 2:.1f}" in text
    assert f"59.2 ± {stats.tstd(raster):.1f}" in text


def test_mistakes_are_named(capsys, tmp_path):
    assert "Choose from vmamba" in refusal(capsys, "replicate", "--rows", "x", "--out", tmp_path)
    question = "--cfg-options", "train_dataloader.dataset.question=why"
    assert "'why'" in refusal(capsys, "train", "nearest-dot", *question, "--work-dir", tmp_path)


def test_the_dots_can_be_checked_like_any_data(tmp_path):
    lengths = [f"{split}_dataloader.dataset.length=9" for split in ("train", "val", "test")]
    run("check-data", "dot-direction", "--out", tmp_path, "--workers", 0, "--cfg-options", *lengths)
    counts = dict(json.loads((tmp_path / "data.json").read_text())["train"]["classes"])
    assert sum(counts.values()) == 9 * 16 * 16
