"""No command loses a file of the user's, mixes two runs, or is unclear about a full disk."""

import csv
import hashlib
import json
import os
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock

from mmfractal.apis import load_model, predict
from mmfractal.cli import main

from ..change.geotiff import save_geotiff
from ..change.synthetic import make_pair
from ..commands import open_checkpoint, refusal, run
from ..ranks import run_on_two_ranks
from ..synthetic import noise, save, write_class_folders

MINE = "my corrections"
STUDY = "robustness MODEL --data-root DATA --only clean --workers 0"
SWEEP = "sweep MODEL --data-root DATA --sizes 32 --workers 0"
TEST = "test CONFIG MODEL --work-dir logs"


@pytest.fixture(autouse=True)
def _inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def words(classifier):
    known = {"CONFIG": classifier.config, "MODEL": classifier.checkpoint, "DATA": classifier.data}
    known["PHOTO"] = classifier.data / "val/ant/0.png"
    return lambda line: [known.get(word, word) for word in line.split()]


@pytest.fixture
def dates(tmp_path):
    return [save_geotiff(a, tmp_path / f"{n}.tif") for n, a in enumerate(make_pair(192, 192)[:2])]


def files(folder="out"):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("[!.]*.*"))


@contextmanager
def saving_meanwhile(path):
    """The user saves that file while a model runs."""

    def write(*_):
        Path(path).write_text(MINE)

    with torch.nn.modules.module.register_module_forward_hook(write):
        yield


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"{SWEEP} --out out", "sweep.csv"),
        (f"{STUDY} --out out", "results.csv"),
        ("analyze curves --out out", "curves.png"),
        ("export MODEL --out out/a.pth", "a.pth"),
        (f"{TEST} --out out/a.json", "a.json"),
    ],
)
def test_a_result_is_replaced_until_it_is_edited(words, capsys, line, name):
    run(*words(line))
    run(*words(line))
    mine = Path("out", name)
    assert mine.exists()
    mine.write_text(MINE)
    assert name in refusal(capsys, *words(line))
    assert mine.read_text() == MINE


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"{SWEEP} --out .", "sweep.csv"),
        (f"{STUDY} --out .", "report.html"),
        (f"{TEST} --out a.json", "a.json"),
        ("train CONFIG --work-dir . --no-validate", "epoch_1.pth"),
    ],
)
def test_a_file_saved_during_the_run_is_kept(words, capsys, line, name):
    def write(*_):
        has_begun = Path(".mmfractal.lock").exists() or line.startswith("test")
        if has_begun:
            Path(name).write_text(MINE)

    with torch.nn.modules.module.register_module_forward_hook(write):
        assert name in refusal(capsys, *words(line))
    assert Path(name).read_text() == MINE


@pytest.mark.parametrize("name", ["predictions.csv", "predictions.json"])
def test_predict_keeps_both_an_edit_and_its_own_records(classifier, name):
    model, image = load_model(classifier.checkpoint), noise(8, 8)
    predict(model, image, "out", pictures=False)
    with saving_meanwhile(f"out/{name}"), pytest.warns(UserWarning, match="is kept"):
        [record] = predict(model, image, "out", pictures=False)
    assert Path("out", name).read_text() == MINE
    assert record["class"] in Path("out", name.replace(".", "_2.")).read_text()


def test_show_dir_draws_over_no_photo(detector, capsys):
    mine = shutil.copytree(detector.data / "val2017", Path("originals"))
    before = {name: (mine / name).read_bytes() for name in files(mine)}
    command = ("test", detector.config, detector.checkpoint, "--work-dir", "logs")
    assert "originals/0.jpg" in refusal(capsys, *command, "--show-dir", mine)
    assert {name: (mine / name).read_bytes() for name in files(mine)} == before


def test_one_command_does_not_replace_anothers_result(words, capsys):
    run(*words("predict MODEL PHOTO --no-pictures --out out"))
    assert "would replace" in refusal(capsys, *words(f"{TEST} --out out/predictions.json"))


@pytest.mark.parametrize(
    "line",
    [
        "predict MODEL PHOTO --out out",
        "check-data CONFIG --workers 0 --out out",
        "analyze curves --out out",
        f"{TEST} --show-dir out",
    ],
)
def test_a_folder_has_one_writer(words, capsys, line):
    with FileLock("out/.mmfractal.lock"):
        assert "in use by another run" in refusal(capsys, *words(line))
    assert files() == []


def test_a_rerun_leaves_no_stale_layer(change_checkpoint, dates):
    run("predict", change_checkpoint, *dates, "--out", "out", "--geojson", "--probabilities")
    Path("out/regions/notes.txt").write_text(MINE)
    run("predict", change_checkpoint, *dates, "--out", "out", "--no-pictures")
    assert files() == ["change_masks/1.tif", "predictions.json", "regions/notes.txt"]


@pytest.mark.parametrize("release", ["this", "0.2.0"])
def test_results_for_other_inputs_move_aside_whole(classifier, release):
    model, (a, b) = load_model(classifier.checkpoint), (Path("a.png"), Path("b.png"))
    predict(model, save(noise(8, 8), a), "out")
    first = {name: Path("out", name).read_bytes() for name in files()}
    if release == "0.2.0":
        digests = (hashlib.sha256(name.encode() + b"\0" + first[name]) for name in first)
        Path("out/.mmfractal-outputs").write_text("".join(f"\n{d.hexdigest()}" for d in digests))
    predict(model, save(noise(8, 8, 1), b), "out")
    assert files("out/pictures") == ["b.jpg"]
    aside = Path("out/earlier_runs/1")
    assert {name: (aside / name).read_bytes() for name in files(aside)} == first
    assert [record["image"] for record in predict(model, ".")] == ["a.png", "b.png"]


def test_an_unreadable_input_costs_no_earlier_result(words):
    run(*words("predict MODEL PHOTO --out out"))
    Path("0.png").write_text("no image")
    assert main(list(map(str, words("predict MODEL 0.png --out out")))) == 1
    assert "earlier_runs/1/pictures/0.jpg" in files()


def test_show_dir_keeps_no_picture_of_an_earlier_test(words):
    run(*words(f"{TEST} --show-dir out"))
    run(*words(f"{TEST} --show-dir out --cfg-options test_dataloader.dataset.indices=2"))
    assert len(files()) == 2


@pytest.mark.parametrize("flags", [["--probabilities"], ["--min-area", 5]])
def test_a_full_disk_gives_one_message(change_checkpoint, dates, capsys, flags):
    """The limit on a file's size stands in for it."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        message = refusal(capsys, "predict", change_checkpoint, *dates, "--out", "out", *flags)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "is full" in message
    assert not [*Path().rglob("*.partial"), *files()]


def test_results_among_the_data_do_not_change_a_training(classifier, words, capsys):
    photos = (write_class_folders(Path("all"), val=0) / "train").rename("photos")
    run(*words("predict MODEL photos --out photos/results"))
    run(*words("analyze curves --out photos/ant"))
    run(*words("check-data classify --data-root photos --workers 0 --out checked"))
    report = json.loads(Path("checked/data.json").read_text())
    assert sum(split["samples"] for split in report.values()) == 24
    assert [name for name, _ in report["train"]["classes"]] == ["ant", "bee", "cow"]
    assert (photos / "results/predictions.csv").exists()


@pytest.mark.parametrize("line", ["predict RUN PHOTO --out out", "test CONFIG RUN --work-dir logs"])
def test_a_runs_folder_is_said_to_mean_its_latest_checkpoint(classifier, words, capsys, line):
    folder = shutil.copytree(classifier.work_dir, Path("RUN"))
    best = shutil.copy(folder / "epoch_1.pth", folder / "best_top1_epoch_1.pth")
    run(*words(line))
    [said] = [line for line in capsys.readouterr().out.splitlines() if "latest" in line]
    assert "RUN/epoch_2.pth" in said
    assert str(best) in said


def test_a_class_name_that_is_not_utf8(classifier, capsys):
    data = write_class_folders(Path("data"), ("ant", "bee", os.fsdecode(b"caf\x82")), 2, 1)
    options = ("--data-root", data, "--work-dir", "run")
    run("train", classifier.config, *options, "--max-steps", 1)
    run("test", classifier.config, "run", *options, "--show-dir", "shown")
    run("predict", "run", data / "val", "--out", "out")
    run("check-data", classifier.config, "--data-root", data, "--workers", 0, "--out", "checked")
    run("analyze", "cam", "run", data / "val/ant/0.png", "--label", 2, "--size", 32, "--out", "cam")
    assert len(files("shown")) == len(files("out/pictures")) == 3
    assert "Traceback" not in capsys.readouterr().err


def test_a_multi_label_head_gives_every_label(classifier, capsys):
    checkpoint, logits = open_checkpoint(classifier.checkpoint), [1.0, -1.0, 2.0]
    head = {"type": "MultiLabelLinearClsHead", "num_classes": 3, "in_channels": 64}
    checkpoint["config"]["model"]["head"] = head
    checkpoint["state_dict"]["head.fc.weight"].zero_()
    checkpoint["state_dict"]["head.fc.bias"] = torch.tensor(logits)
    torch.save(checkpoint, "tags.pth")
    run("predict", "tags.pth", save(noise(8, 8), Path("a.png")), "--out", "out")
    [record] = json.loads(Path("out/predictions.json").read_text())
    assert [entry["class"] for entry in record["labels"]] == ["cow", "ant"]
    assert "a.png: cow (88.1%), ant (73.1%)" in capsys.readouterr().out
    with Path("out/predictions.csv").open(encoding="utf-8-sig") as table:
        assert list(csv.reader(table))[1] == ["../a.png", "cow;ant", "0.8808;0.7311"]


@pytest.mark.slow
@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_written_annotations_are_read_back(detector, format):
    names = ["a.jpg", "a.png", "b.png.png", "classes.jpg", "train.jpg", "sub/a.jpg"]
    for seed, name in enumerate(names):
        save(noise(40, 48, seed), Path("new/images", name))
    records = predict(
        load_model(detector.checkpoint), "new/images", "new", score_threshold=0, format=format
    )
    run("check-data", "detect", "--data-root", "new", "--workers", 0, "--out", "checked")
    report = json.loads(Path("checked/data.json").read_text()).values()
    boxes = np.array([entry["box"] for record in records for entry in record["objects"]])
    assert sum(split["samples"] for split in report) == len(names)
    counted = sum(count for split in report for _, count in split["classes"])
    assert counted == (boxes[:, 2:] - boxes[:, :2] >= 1).all(1).sum() > 0


def test_an_empty_label_file_is_the_users_word(detector):
    image = save(noise(40, 48), Path("images/a.jpg"))
    Path("labels").mkdir()
    Path("labels/a.txt").touch()
    [record] = predict(
        load_model(detector.checkpoint), image, ".", score_threshold=0, format="yolo"
    )
    assert "labels/a.txt" in record["error"]
    assert not Path("labels/a.txt").read_text()


def test_a_file_that_mktemp_made_may_be_named_as_the_output(words):
    Path("a.pth").touch()
    run(*words("export MODEL --out a.pth"))
    assert open_checkpoint("a.pth")["state_dict"]


def test_two_inputs_of_one_name_get_no_wrong_annotations(detector):
    images = [save(noise(40, 48), Path(folder, "a.jpg")) for folder in "xy"]
    _, second = predict(load_model(detector.checkpoint), images, "out", format="yolo")
    assert "Another input has the name" in second["error"]


@pytest.mark.slow
def test_two_ranks_draw_into_one_folder(small_config, change_checkpoint, pairs):
    command = ("test", small_config, change_checkpoint, "--data-root", pairs, "--work-dir", "logs")
    run_on_two_ranks(*command, "--show-dir", "out", "--out", "scores.json")
    assert files() == files(pairs / "test/A")
    assert json.loads(Path("scores.json").read_text())
