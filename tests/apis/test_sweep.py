import csv
import hashlib
import json
import math
import shutil
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image

from mmfractal.apis import resolution_sweep, sweep
from mmfractal.apis.classifiers import open_classifier
from mmfractal.nn import FractalMamba
from mmfractal.utils.imagenet import wordnet_ids

from ..commands import open_checkpoint, refusal, run
from ..ranks import run_on_two_ranks
from ..synthetic import noise, save, write_class_folders


def rows(folder):
    with (folder / "sweep.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def batches(monkeypatch):
    """The shape of each batch that a backbone sees."""
    seen, forward = [], FractalMamba.forward
    monkeypatch.setattr(FractalMamba, "forward", lambda m, x: seen.append(x.shape) or forward(m, x))
    return seen


@pytest.fixture
def untrained_timm(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create(name))


def test_the_training_size_gives_the_score_of_test(classifier, tmp_path, capsys):
    data = write_class_folders(tmp_path / "data", val=23)
    for index in range(0, 23, 3):  # so that the score is neither 0 nor 100
        (data / f"val/ant/{index}.png").rename(data / f"val/bee/moved{index}.png")
    arguments = ("--data-root", data, "--work-dir", tmp_path, "--out", tmp_path / "test.json")
    run("test", classifier.config, classifier.checkpoint, *arguments)
    run("sweep", classifier.checkpoint, "--data-root", data, "--sizes", 48, 32, "--out", tmp_path)
    expected = json.loads((tmp_path / "test.json").read_text())["accuracy/top1"]
    first, second = rows(tmp_path)
    assert (first["size"], second["size"], first["images"]) == ("32", "48", "69")
    assert 0 < float(first["top1"]) == pytest.approx(expected, abs=1e-4) != 100
    assert f"{expected:.1f} / 100.0" in capsys.readouterr().out
    assert Image.open(tmp_path / "sweep.png").width > 500


def test_the_standard_protocol_resizes_to_256_224ths_and_crops(untrained_timm):
    resize, crop = open_classifier("timm:resnet10t").pipeline(1024).transforms[1:3]
    assert (resize.scale, resize.interpolation, crop.crop_size) == (1170, "bicubic", (1024, 1024))


def test_the_batch_shrinks_with_the_area(classifier, tmp_path, batches):
    options = {"sizes": [32, 448], "batch_size": 8, "workers": 0, "limit": 4}
    sweep([classifier.checkpoint], classifier.data, tmp_path, **options)
    assert batches == [(4, 3, 32, 32), (2, 3, 448, 448), (2, 3, 448, 448)]


def test_an_interrupted_sweep_keeps_its_cells_for_the_same_weights_only(
    classifier, tmp_path, batches, monkeypatch
):
    model, count = (
        shutil.copy(classifier.checkpoint, tmp_path / "m.pth"),
        resolution_sweep._ClassifierCells.run,
    )

    def interrupted(cells, size, *rest):
        if size == 48:
            raise KeyboardInterrupt
        return count(cells, size, *rest)

    def sizes_run():
        batches.clear()
        sweep([model], classifier.data, tmp_path, sizes=[32, 48], workers=0)
        return [shape[-1] for shape in batches]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(resolution_sweep._ClassifierCells, "run", interrupted)
        sizes_run()
    assert [row["size"] for row in rows(tmp_path)] == ["32"]
    assert sizes_run() == [48]
    assert [row["size"] for row in rows(tmp_path)] == ["32", "48"]
    shutil.copy(classifier.work_dir / "epoch_1.pth", model)
    assert sizes_run() == [32, 48]


def test_the_cells_of_a_released_sweep_are_not_run_again(classifier, tmp_path, batches):
    """Releases 0.1.0 and 0.2.0 stored the hits under this key."""
    model = open_classifier(classifier.checkpoint)
    files = [(p, label, Path(p).stat().st_size) for p, label in model.samples(classifier.data)]
    key = hashlib.sha256(repr((model.fingerprint(), files, False)).encode()).hexdigest()
    (tmp_path / "sweep_cells.json").write_text(json.dumps({f"{key}/32": [1, 8]}))
    sweep([classifier.checkpoint], classifier.data, tmp_path, sizes=[32, 48], workers=0)
    assert [shape[-1] for shape in batches] == [48]
    assert list(rows(tmp_path)[0].items())[1:] == [
        *{"size": "32", "top1": "11.1111", "top5": "88.8889", "images": "9", "note": ""}.items()
    ]


def test_a_size_that_a_model_cannot_take_is_marked(untrained_timm, tmp_path, capsys):
    save(noise(30, 30), tmp_path / "data/n01443537/a.png")
    models = ("timm:mixer_s32_224", "timm:test_vit")
    run("sweep", *models, "--data-root", tmp_path / "data", "--sizes", 224, 256, "--out", tmp_path)
    assert [bool(row["top1"]) for row in rows(tmp_path)] == [True, False, True, True]
    assert "n/a: timm:mixer_s32_224 at 256: AssertionError" in capsys.readouterr().out


def test_imagenet_folders_map_by_wordnet_id_and_timm_gets_its_own_input(untrained_timm, tmp_path):
    path = save(noise(224, 224), tmp_path / "n03888257/a.png")
    classifier = open_classifier("timm:resnet10t")
    assert classifier.samples(tmp_path) == [(str(path), 701)]
    assert list(wordnet_ids()) == timm.data.ImageNetInfo().label_names()
    transform = timm.data.create_transform(224, crop_pct=0.875, interpolation="bicubic")
    expected = classifier.model(transform(Image.open(path))[None])
    found = classifier.logits(classifier.pipeline(224)({"img_path": str(path)})["inputs"][None])
    torch.testing.assert_close(found, expected)


def test_two_processes_count_what_one_does(classifier, tmp_path):
    [one] = sweep([classifier.checkpoint], classifier.data, tmp_path / "one", sizes=[32], workers=0)
    options = ("--data-root", classifier.data, "--sizes", 32, "--workers", 0, "--out", tmp_path)
    run_on_two_ranks("sweep", classifier.checkpoint, *options)
    assert rows(tmp_path) == rows(tmp_path / "one")
    assert (one.top5, one.images, math.isnan(one.top1)) == (100, 9, False)


def test_a_models_name_stays_text(classifier, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = r"=1+1,$\frac$.pth"
    shutil.copy(classifier.checkpoint, name)
    sweep([name], classifier.data, tmp_path, sizes=[32], workers=0)
    assert rows(tmp_path)[0]["model"] == f"'{name}"


def test_bad_input(classifier, segmentor, tmp_path, capsys):
    def message(model, *rest):
        return refusal(capsys, "sweep", model, "--out", tmp_path, "--data-root", *rest)

    other = write_class_folders(tmp_path / "other", classes=["dog"])
    assert "classes that the model does not: 'dog'" in message(classifier.checkpoint, other)
    assert "--scales is for scenes" in message(classifier.checkpoint, other, "--scales", 2)
    assert "Scales must lie" in message(classifier.checkpoint, other, "--scales", "nan")
    assert "classifiers only" in message(segmentor.checkpoint, other, "--ann-file", "val.txt")
    both = ("sweep", classifier.checkpoint, segmentor.checkpoint, "--data-root", other)
    assert "one task" in refusal(capsys, *both, "--out", tmp_path)
    assert "Cannot load timm:absent" in message("timm:absent", other)
    assert "between 1 and 8192" in message(classifier.checkpoint, other, "--sizes", 9000)


def test_an_unsplit_folder_is_scored_on_what_its_training_held_out(classifier, tmp_path):
    photos = classifier.data / "train"
    run("train", classifier.config, "--data-root", photos, "--work-dir", tmp_path, "--max-steps", 1)
    other = tmp_path / "other.pth"
    torch.save({**open_checkpoint(classifier.checkpoint), "meta": {}}, other)
    cells = sweep([tmp_path, other], photos, tmp_path, sizes=[32], workers=0)
    held = (tmp_path / "samples.csv").read_text().count(",val,")
    assert [cell.images for cell in cells] == [held, 24] and 3 <= held <= 9
