"""Results are written whatever they hold, and never over a file that a user would miss."""

import json
import multiprocessing
import os
import shutil
import signal
import sys

import numpy as np
import pytest
from matplotlib.text import Text

from mmfractal.utils.files import replacing

from ..commands import derive_config, refusal, run

PRICE = "$5_to_$10"


def test_a_confusion_matrix_is_written_as_lists(classifier, tmp_path):
    text = 'test_evaluator = [dict(type="Accuracy"), dict(type="ConfusionMatrix")]'
    config, out = derive_config(tmp_path / "c.py", classifier.config, text), tmp_path / "x.json"
    run("test", config, classifier.checkpoint, "--work-dir", tmp_path, "--out", out)
    scores = json.loads(out.read_text())
    matrix = np.array(scores["confusion_matrix/result"])
    assert matrix.sum(1).tolist() == [3, 3, 3]
    assert 100 * matrix.trace() / 9 == pytest.approx(scores["accuracy/top1"])


@pytest.mark.parametrize("name", ["classifier", "detector"])
def test_show_dir_draws_a_price_as_text(request, tmp_path, monkeypatch, name):
    task, drawn, draw = request.getfixturevalue(name), [], Text.draw
    monkeypatch.setattr(Text, "draw", lambda text, on: drawn.append(text) or draw(text, on))
    text = f"test_dataloader = dict(dataset=dict(indices=1, classes=[{PRICE!r}, 'b', 'c']))"
    if name == "detector":
        file = tmp_path / "objects.json"
        content = (task.data / "annotations/instances_val2017.json").read_text()
        file.write_text(content.replace('"name": "', f'"name": "{PRICE} '))
        classes = [entry["name"] for entry in json.loads(file.read_text())["categories"]]
        dataset = {"indices": [2], "ann_file": str(file), "metainfo": {"classes": classes}}
        text = f"test_dataloader = dict(dataset={dataset})\ncheck_classes = False"
        text += "\ndefault_hooks = dict(visualization=dict(score_thr=0))"
    config = derive_config(tmp_path / "c.py", task.config, text)
    run("test", config, task.checkpoint, "--work-dir", tmp_path, "--show-dir", tmp_path / "show")
    prices = [text for text in drawn if PRICE in text.get_text()]
    assert prices
    assert not any(text.get_parse_math() for text in prices)


def test_a_missing_back_end_is_named(classifier, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    text = 'visualizer = dict(vis_backends=[dict(type="WandbVisBackend")])'
    config = derive_config(tmp_path / "c.py", classifier.config, text)
    assert "pip install wandb" in refusal(capsys, "train", config, "--work-dir", tmp_path)


def test_show_dir_does_not_draw_over_the_images(detector, tmp_path, capsys):
    data = shutil.copytree(detector.data, tmp_path / "data")
    command = ("test", detector.config, detector.checkpoint, "--work-dir", tmp_path)
    options = ("--data-root", data, "--show-dir", data / "val2017")
    assert "holds the test data" in refusal(capsys, *command, *options)


@pytest.mark.parametrize("command", ["test", "export"])
def test_a_named_output_never_replaces_a_runs_checkpoint(classifier, tmp_path, capsys, command):
    out = shutil.copy(classifier.work_dir / "epoch_1.pth", tmp_path)
    first = (classifier.config, "--work-dir", tmp_path) if command == "test" else ()
    message = refusal(capsys, command, *first, classifier.checkpoint, "--out", out)
    assert str(out) in message


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("check-data CONFIG --workers 0", "data.json"),
        ("sweep MODEL --data-root DATA --sizes 32 --workers 0", "sweep.csv"),
        ("robustness MODEL --data-root DATA --only clean --workers 0", "results.csv"),
        ("analyze curves", "curves.png"),
    ],
)
def test_a_users_file_of_a_results_name_is_kept(classifier, tmp_path, capsys, command, name):
    words = {"CONFIG": classifier.config, "MODEL": classifier.checkpoint, "DATA": classifier.data}
    mine = tmp_path / name
    mine.write_text('{"train": ["mine"]}')
    arguments = [words.get(word, word) for word in command.split()]
    assert f"would replace {mine}" in refusal(capsys, *arguments, "--out", tmp_path)
    assert list(tmp_path.iterdir()) == [mine]


def test_a_command_replaces_its_own_result(tmp_path):
    for size in (4, 8):
        run("analyze", "curves", "--grid", size, "--out", tmp_path)
    assert len(json.loads((tmp_path / "curves.json").read_text())["order"]) == 64


@pytest.mark.parametrize("name", ["a.txt", "é" * 127])
def test_two_writers_never_share_a_scratch_file(tmp_path, name):
    with replacing(tmp_path / name) as first:
        first.write_text("first")
        with replacing(tmp_path / name) as second:
            second.write_text("second")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_what_a_killed_writer_left_is_removed(tmp_path):
    def write_and_die():
        with replacing(tmp_path / "a.txt") as scratch:
            scratch.write_text("half")
            os.kill(os.getpid(), signal.SIGKILL)

    writer = multiprocessing.get_context("fork").Process(target=write_and_die)
    writer.start()
    writer.join()
    assert [path.suffix for path in tmp_path.iterdir()] == [".partial"]
    with replacing(tmp_path / "a.txt") as scratch:
        scratch.write_text("whole")
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]
