"""Nothing in a work directory is lost."""

import shutil
from pathlib import Path

import pytest
import torch
from mmengine.config import Config

from mmfractal.apis import load_config, train
from mmfractal.io.samples import read_samples

from ..commands import assert_same_training_state, derive_config, open_checkpoint, refusal, run
from ..configs.test_labels_kept import TINY
from ..synthetic import write_ade20k, write_class_folders

ONE_STEP = ("--max-steps", 1, "--no-validate")


def contents(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


@pytest.fixture
def finished(classifier, tmp_path):
    return shutil.copytree(classifier.work_dir, tmp_path / "run")


def test_the_users_config_is_not_replaced(classifier, tmp_path, monkeypatch):
    mine = derive_config(tmp_path / "mine.py", classifier.config)
    text = mine.read_text()
    monkeypatch.chdir(tmp_path)
    run("train", "mine.py", "--work-dir", ".", *ONE_STEP)
    assert mine.read_text() == text
    run("train", "mine_resolved.py", "--resume", "--max-steps", 2)
    assert sorted(path.name for path in tmp_path.glob("*.py")) == ["mine.py", "mine_resolved.py"]
    assert Config.fromfile("mine_resolved.py").resume


def test_a_second_run_moves_the_first_aside_after_reading_it(classifier, finished, capsys):
    [best] = finished.glob("best_*.pth")
    first = contents(finished)
    shutil.copy(best, finished / f"{best.stem}_kept.pth")
    (finished / "notes.py").write_text("mine")
    mine = {name: data for name, data in contents(finished).items() if name not in first}
    options = ("--cfg-options", f"load_from={best}", "optim_wrapper.optimizer.lr=0.0")
    command = ("train", classifier.config, "--work-dir", finished, *options, "--no-validate")
    run(*command, "--max-steps", 1)

    aside = finished / "earlier_runs/1"
    assert f"now in {aside}" in capsys.readouterr().out
    assert mine.items() <= contents(finished).items()
    rewritten = ("last_checkpoint", ".mmfractal.lock", ".mmfractal-outputs", "samples.csv")
    assert {k: v for k, v in contents(aside).items() if k.name not in rewritten} == {
        k: v for k, v in first.items() if k.name not in rewritten
    }
    assert Config.fromfile(finished / "tiny.py").load_from == str(aside / best.name)

    # As after a kill before its first checkpoint, and then after one.
    for name in ("iter_1.pth", "last_checkpoint"):
        (finished / name).unlink()
    run(*command, "--resume", "--max-steps", 1)
    run(*command, "--resume", "--max-steps", 2)
    old, new = (open_checkpoint(p) for p in (aside / best.name, finished / "iter_2.pth"))
    torch.testing.assert_close(new["state_dict"], old["state_dict"])
    assert (aside / "last_checkpoint").read_text() == str(aside / "epoch_2.pth")


@pytest.mark.slow
def test_resuming_from_further_back_keeps_the_later_checkpoint(classifier, finished):
    later = (finished / "epoch_2.pth").read_bytes()
    run("train", finished / "tiny.py", "--work-dir", finished, "--resume", finished / "epoch_1.pth")
    assert (finished / "earlier_runs/1/epoch_2.pth").read_bytes() == later
    assert_same_training_state(classifier.checkpoint, finished / "epoch_2.pth")


@pytest.mark.parametrize("kind", ["classes", "masks"])
def test_a_runs_list_of_samples_moves_aside_with_it(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    recipe, write = {
        "classes": ("classify", lambda root: write_class_folders(root, train=2, val=1)),
        "masks": ("segment", lambda root: write_ade20k(root, 2)),
    }[kind]

    def start(data, **options):
        given = TINY | {"work_dir": "run", "recipe.steps": 1}
        given |= {"recipe.width": 8, "recipe.auxiliary_width": 8} if kind == "masks" else {}
        train(load_config(recipe, data_root=data, options=given), **options)

    def listed(file):
        return read_samples(tmp_path / file, labels_are_files=kind == "masks")

    start(write(Path("run/-first")))
    first = listed("run/samples.csv")
    start("run/samples.csv", validate=False)  # which must not lose the rows that it leaves unused
    assert listed("run/samples.csv") == first
    start(write(Path("second")), validate=False)
    assert listed("run/earlier_runs/2/samples.csv") == first
    assert all("/second/" in sample.images[0] for sample in listed("run/samples.csv"))


def test_another_projects_checkpoint_is_not_replaced(classifier, tmp_path, capsys):
    torch.save({"state_dict": {"a": torch.ones(1)}}, tmp_path / "epoch_2.pth")
    message = refusal(capsys, "train", classifier.config, "--work-dir", tmp_path)
    assert f"would replace {tmp_path / 'epoch_2.pth'}" in message


@pytest.mark.parametrize(
    "option", ["optim_wrapper.optimizer.lr=1e-6", "model.backbone.curve=peano"]
)
def test_a_refused_resume_writes_nothing(classifier, finished, capsys, option):
    before = contents(finished)
    command = ("train", classifier.config, "--work-dir", finished, "--resume")
    refusal(capsys, *command, "--cfg-options", option)
    assert contents(finished) == before


def test_testing_leaves_the_runs_files_alone(classifier, finished):
    before = contents(finished)
    run("test", classifier.config, finished, "--work-dir", finished)
    assert before.items() <= contents(finished).items()
