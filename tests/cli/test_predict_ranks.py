"""Two ranks of ``predict`` write what one process does."""

import json
import shutil

import pytest
import torch

from mmfractal.cli import main

from .. import synthetic
from ..commands import open_checkpoint
from ..ranks import run_on_two_ranks


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def assert_same_files(tmp_path, *arguments, status=0):
    """Returns the records, and what the ranks printed."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as each rank has
    try:
        assert main(["predict", *map(str, arguments), "--out", str(tmp_path / "one")]) == status
    finally:
        torch.set_num_threads(threads)
    output = run_on_two_ranks("predict", *arguments, "--out", tmp_path / "two", status=status)
    assert "Traceback" not in output
    assert contents(tmp_path / "two") == contents(tmp_path / "one")
    assert output.count("Predicted ") == 1
    return json.loads((tmp_path / "two/predictions.json").read_text()), output


@pytest.fixture
def photos(tmp_path):
    for index in range(5):
        synthetic.save(synthetic.noise(48, 64 + index, index), tmp_path / f"photos/{index}.png")
    return tmp_path / "photos"


@pytest.mark.parametrize("format", ["coco", pytest.param("yolo", marks=pytest.mark.slow)])
def test_a_detector_with_annotations_and_a_bad_file(detector, photos, tmp_path, format):
    (photos / "1.png").write_bytes(b"no image")
    flags = ("--format", format, "--score-thr", 0)
    records, output = assert_same_files(tmp_path, detector.checkpoint, photos, *flags, status=1)
    assert [len(record.get("objects", ())) for record in records] == [5, 0, 5, 5, 5]
    assert output.count("error: ") == 1


def test_pairs(change_checkpoint, photos, tmp_path):
    later = shutil.copytree(photos, tmp_path / "later")
    records, _ = assert_same_files(tmp_path, change_checkpoint, photos, later, "--probabilities")
    assert len(records) == 5


@pytest.mark.slow
def test_a_segmentor_with_a_legend(segmentor, photos, tmp_path):
    checkpoint = open_checkpoint(segmentor.checkpoint)
    checkpoint["meta"]["dataset_meta"]["mask_values"] = list(range(1, 151))
    torch.save(checkpoint, tmp_path / "model.pth")
    records, _ = assert_same_files(tmp_path, tmp_path / "model.pth", photos)
    assert all("mask" in record for record in records)


@pytest.mark.slow
def test_fewer_images_than_ranks(classifier, photos, tmp_path):
    assert_same_files(tmp_path, classifier.checkpoint, photos / "0.png")


def test_the_ranks_take_turns_and_keep_the_users_file(classifier, photos, tmp_path):
    checkpoint, out = open_checkpoint(classifier.checkpoint), tmp_path / "out"
    for rank in "01":  # so that a record shows who made it
        checkpoint["meta"]["dataset_meta"]["classes"] = [rank + name for name in "abc"]
        torch.save(checkpoint, tmp_path / f"{rank}.pth")
    mine = synthetic.save(synthetic.noise(4, 4), out / "pictures/1.jpg")
    before = mine.read_bytes()
    run_on_two_ranks("predict", tmp_path / "<rank>.pth", photos, "--out", out, status=1)
    records = json.loads((out / "predictions.json").read_text())
    assert "".join(record.get("class", "-")[0] for record in records) == "0-010"
    assert "1.jpg" in records[1]["error"]
    assert mine.read_bytes() == before


@pytest.mark.slow
def test_a_refusal_stops_both_ranks(classifier, photos, tmp_path):
    command = ("predict", classifier.checkpoint, photos / "<rank>.png", "--out", tmp_path / "out")
    assert "sees other inputs" in run_on_two_ranks(*command, status=1)
    assert not (tmp_path / "out").exists()
    (tmp_path / "predictions.json").write_text("mine")
    output = run_on_two_ranks("predict", classifier.checkpoint, photos, "--out", tmp_path, status=1)
    assert "Rank 0 has stopped" in output
    assert "Traceback" not in output
