"""What leaves the user's machine names neither their folders nor their site."""

import json
import shutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from mmfractal import apis
from mmfractal.apis import evaluate, export, load_config
from mmfractal.apis.training import build_tester

from .. import synthetic
from ..commands import derive_config, open_checkpoint, run
from ..robustness.studies import results
from ..scene_training.sites import blobs, box, noise, save_polygons
from ..scene_training.test_commands import train, two_scenes_and_a_geojson

PRIVATE = "private_user"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / PRIVATE).mkdir()
    return tmp_path / PRIVATE


def text_of(path):
    return repr({key: part for key, part in open_checkpoint(path).items() if key != "state_dict"})


def test_a_published_scene_model_hides_its_site_and_scores_the_same_ground(home):
    mask, before = blobs(), noise(160, 200)
    root = two_scenes_and_a_geojson(
        home / "site", before, before + mask[..., None] * np.uint16(900), mask
    )
    save_polygons(area := home / "area.geojson", [box(0, 160, 0, 200)])
    train("change", root, home / "run", "recipe.steps=1", f"scenes.aoi={area}")
    export(home / "run", "slim.pth")
    assert [s for s in (PRIVATE, "620000", "3350000", "EPSG") if s in text_of("slim.pth")] == []
    config = load_config("change", data_root=root, options={"work_dir": "logs"})
    assert evaluate(config, "slim.pth") == pytest.approx(
        evaluate(config, home / "run"), nan_ok=True
    )


def test_a_field_that_is_not_listed_is_not_published(task, home):
    checkpoint = open_checkpoint(task.checkpoint)
    config, place = checkpoint["config"], str(home / "a.json")
    config["test_dataloader"]["dataset"] |= {"ann_file": place, "client": PRIVATE}
    config["test_dataloader"]["dataset"]["pipeline"][0]["backend_args"] = {"key": PRIVATE}
    config |= {"recipe": {"size": 32, "note": PRIVATE}, "imagery": {"side": 9, "site": PRIVATE}}
    checkpoint["meta"]["dataset_meta"]["owner"] = PRIVATE
    checkpoint["meta"]["trained_on"] = torch.tensor([3, 5])
    torch.save(checkpoint, "whole.pth")
    export("whole.pth", "slim.pth")
    assert PRIVATE not in text_of("slim.pth")
    slim = open_checkpoint("slim.pth")
    assert torch.equal(slim["meta"]["trained_on"], checkpoint["meta"]["trained_on"])
    assert slim["meta"]["dataset_meta"]["classes"] == checkpoint["meta"]["dataset_meta"]["classes"]


@pytest.mark.parametrize("is_inside", [True, False])
def test_reports_hold_no_folder_above_their_files(classifier, home, monkeypatch, is_inside):
    (home / "project/run").mkdir(parents=True)
    model = shutil.copy(classifier.checkpoint, home / "project/run")
    data, out = shutil.copytree(classifier.data, home / "project/data"), home / "project/out"
    (home / "elsewhere").mkdir()
    monkeypatch.chdir(home / ("project" if is_inside else "elsewhere"))
    scoring = (model, "--data-root", data, "--workers", 0, "--out", out)
    run("sweep", *scoring, "--sizes", 32)
    run("robustness", *scoring, "--only", "clean")
    run("predict", model, data / "val/ant", "--no-pictures", "--out", out)
    leaks = {path.name for path in out.glob("*.*") if PRIVATE.encode() in path.read_bytes()}
    assert leaks == (set() if is_inside else {"predictions.json"})  # which programs open files by
    assert {model for model, *_ in results(out)} == {"run/epoch_2.pth"}


def test_a_study_with_whole_paths_goes_on(classifier, home):
    command = ("robustness", classifier.checkpoint, "--data-root", classifier.data, "--workers", 0)
    run(*command, "--only", "clean", "--out", "first")
    stored = Path("first/study.json").read_text()  # as release 0.2.0 wrote it, with no ledger
    whole = stored.replace('"run/epoch_2.pth"', json.dumps(str(classifier.checkpoint)))
    assert whole != stored
    (home / "study.json").write_text(whole)
    shutil.copy("first/results.csv", home)
    run(*command, "--only", "clean", "--out", home)
    assert results(home) == results(Path("first"))


def test_no_tracker_is_sent_code(classifier, home, monkeypatch):
    wandb, mlflow = MagicMock(), MagicMock()
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setitem(sys.modules, "mlflow", mlflow)
    (home / "secret.py").write_text("")
    text = 'visualizer = dict(vis_backends=[dict(type="MLflowVisBackend")])'
    config = derive_config(Path("tracked.py"), classifier.config, text)
    run("train", config, "--work-dir", home, "--max-steps", 1, "--log-to", "wandb")
    assert wandb.config.update.called
    assert wandb.log.called
    assert not wandb.run.log_code.called
    assert wandb.init.call_args.kwargs["save_code"] is False
    sent = {Path(call.args[0]).suffix for call in mlflow.log_artifact.call_args_list}
    assert ".log" in sent
    assert ".py" not in sent


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "write", "sizes"),
    [
        ("classify", synthetic.write_class_folders, {"size": 32}),
        ("detect", synthetic.write_coco, {"size": 64, "width": 8, "box_head_width": 8}),
        ("segment", synthetic.write_ade20k, {"size": 64, "width": 8}),
    ],
)
def test_a_recipe_tests_its_published_file_as_its_run(home, recipe, write, sizes):
    data, arch = write(home / "data"), {"embed_dims": 8, "depths": (1, 1, 1, 1)}
    options = {"recipe": sizes | {"arch": arch, "steps": 1}, "work_dir": "run"}
    apis.train(load_config(recipe, data_root=data, options=options), validate=False)
    export("run", "slim.pth")
    assert PRIVATE not in text_of("slim.pth")
    config = load_config(recipe, data_root=data, options={"work_dir": "logs"})
    tested = [build_tester(config, path).cfg.to_dict() for path in ("run", "slim.pth")]
    for key in ("model", "test_dataloader"):
        assert tested[0][key] == tested[1][key]
