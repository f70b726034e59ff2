import json
import re
import shutil

import numpy as np
import pytest
import rasterio
import torch
from mmengine.registry import MODELS
from numpy.testing import assert_array_equal
from PIL import Image

from mmfractal.apis import load_config, load_model, predict_change, train
from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.tasks.drawing import FALSE_ALARM, HIT, MISS
from mmfractal.utils.shipped import portable_text
from tests.commands import CONFIGS, derive_config, open_checkpoint, refusal, run
from tests.ranks import run_on_two_ranks

from .geotiff import save_geotiff
from .synthetic import make_pair, save
from .test_metric import reference_scores

RECIPE = CONFIGS / "levir_cd_plus/fractalmamba-tiny_8xb2-20k_levir-cd-plus-256x256.py"
BEST_ON_TEST = RECIPE.with_stem(f"{RECIPE.stem}_best-on-test")


def masks_of(model, root, split, names):
    """The true and the predicted masks."""
    files = [[root / split / part / name for part in ("A", "B", "label")] for name in names]
    truths = [np.asarray(Image.open(label)) // 255 for _, _, label in files]
    return truths, [predict_change(model, before, after) for before, after, _ in files]


def log_of(work):
    return "".join(path.read_text() for path in work.glob("*/*.log"))


def test_the_recipe_has_the_paper_s_size():
    with torch.device("meta"):
        model = MODELS.build({"_scope_": "mmseg", **load_config(RECIPE).model})
    assert 33e6 < sum(parameter.numel() for parameter in model.parameters()) < 35e6
    assert model.tiling().count(1024, 1024) == 1


def test_the_best_checkpoint_comes_from_validation_data(change_checkpoint):
    (best,) = change_checkpoint.parent.glob("best_*")
    assert open_checkpoint(best)["meta"]["best"][0] == "val/F1"
    assert "test/" not in log_of(change_checkpoint.parent)


@pytest.mark.parametrize(("recipe", "chosen"), [(RECIPE, []), (BEST_ON_TEST, ["test/kappa"])])
def test_levir_cd_plus_chooses_on_test_data_only_if_asked(
    small_config, pairs, tmp_path, recipe, chosen
):
    config = derive_config(tmp_path / "c.py", recipe, small_config.read_text().partition("\n")[2])
    run("train", config, "--data-root", pairs, "--work-dir", tmp_path)
    assert [open_checkpoint(p)["meta"]["best"][0] for p in tmp_path.glob("best_*")] == chosen
    log = log_of(tmp_path)
    assert log.count("test/F1:") == 1
    assert re.search(r"train split of LEVIR-CD\+ has 637 pairs, but \S+ has 2,.*985", log)


def test_scores_and_pictures_are_those_of_the_predicted_masks(
    small_config, change_checkpoint, detector, tmp_path
):
    names = ["one.png", "tiled.png"]
    for name, size in zip(names, [(40, 50), (90, 130)], strict=True):
        before, after, mask = make_pair(*size)
        for part, array in (("A", before), ("B", after), ("label", np.roll(mask, 4) * 255)):
            save(array, tmp_path / "test" / part / name)
    outputs = (
        "--work-dir",
        tmp_path,
        "--out",
        tmp_path / "s.json",
        "--show-dir",
        tmp_path / "seen",
    )
    run("test", small_config, change_checkpoint, "--data-root", tmp_path, *outputs)
    truths, predictions = masks_of(detector, tmp_path, "test", names)
    scores = json.loads((tmp_path / "s.json").read_text())
    assert scores == reference_scores("test", truths, predictions)
    panels = np.hsplit(np.asarray(Image.open(tmp_path / "seen/tiled.png")), 3)
    assert_array_equal(panels[:2], [before, after])
    for colour, truth, predicted in ((HIT, 1, 1), (MISS, 1, 0), (FALSE_ALARM, 0, 1)):
        where = (truths[1] == truth) & (predictions[1] == predicted)
        assert where.any()
        assert_array_equal((panels[2] == colour).all(2), where)


def test_two_processes_train_with_checkpointing_and_count_each_pair_once(
    change_checkpoint, small_config, pairs, tmp_path
):
    names = ["test_2", "test_7", "test_8"]
    options = (
        *("model.backbone.with_cp=True", "model.decode_head.with_cp=True"),
        *(f"load_from={change_checkpoint}", "optim_wrapper.optimizer.lr=1e-4"),
        *("train_cfg.max_iters=3", f"val_dataloader.dataset.names={names}"),
        # A CPU has no SyncBN, so the processes' statistics would drift from the checkpoint's.
        "model.decode_head.norm_cfg.momentum=0",
    )
    folders = ("--data-root", pairs, "--work-dir", tmp_path)
    run_on_two_ranks("train", small_config, *folders, "--cfg-options", *options)
    old, new = (
        open_checkpoint(p)["state_dict"] for p in (change_checkpoint, tmp_path / "iter_3.pth")
    )
    assert not [name for name in old if "weight" in name and torch.equal(old[name], new[name])]
    (scalars,) = tmp_path.glob("*/vis_data/scalars.json")
    logged = json.loads(scalars.read_text().splitlines()[-1])
    model = load_model(tmp_path / "iter_3.pth")
    masks = masks_of(model, pairs, "test", [f"{name}.png" for name in names])
    assert {k: v for k, v in logged.items() if "val/" in k} == reference_scores("val", *masks)


def test_13_bands_of_16_bits_train_and_predict(small_config, tmp_path, capsys):
    *dates, mask = make_pair()
    before, after = (date[..., np.arange(13) % 3] * np.arange(30, 43, dtype="u2") for date in dates)
    files = [
        save_geotiff(array, tmp_path / "train" / part / "scene.tif")
        for part, array in (("A", before), ("B", after), ("label", mask))
    ]
    command = ("train", small_config, "--data-root", tmp_path, "--work-dir", tmp_path)
    advice = refusal(capsys, *command, "--no-validate")
    assert f"{files[0]} and {files[1]} have 13 bands" in advice
    mean, std = map(json.loads, re.findall(r"=(\[.*?\])", advice))
    np.testing.assert_allclose(mean, np.mean([before, after], (0, 1, 2)), rtol=1e-3)
    np.testing.assert_allclose(std, np.std([before, after], (0, 1, 2)), rtol=1e-3)

    options = {"model.backbone.in_channels": 13}
    options |= {"model.data_preprocessor.mean": mean, "model.data_preprocessor.std": std}
    config = load_config(small_config, data_root=tmp_path, options=options)
    config.work_dir = str(tmp_path)
    runner = train(config, validate=False)
    stored = np.sort(np.dstack([before, after]).reshape(-1, 26), 0).T
    assert_array_equal(runner.train_dataloader.dataset[0]["inputs"].flatten(1).sort()[0], stored)

    checkpoint, out = tmp_path / "iter_2.pth", tmp_path / "out"
    run("predict", checkpoint, *files[:2], "--out", out, "--probabilities")
    model, seen = load_model(checkpoint), []
    with rasterio.open(out / "probabilities/scene.tif") as result:
        assert_array_equal(result.read(1), predict_change(model, before, after, probabilities=True))
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    predict_change(model, *files[:2])
    np.testing.assert_allclose(
        seen[0].permute(0, 2, 3, 1).numpy() * std + mean, [before, after], 1e-5
    )


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("model.data_preprocessor.mean=[1,2]", r"B/train_\d+.png have 3 bands.*the mean has 2"),
        ("model.data_preprocessor.std=[1,2,3,4]", r"B/train_\d+.png have 3 bands.*the std 4"),
        ("model.data_preprocessor.std=[1,0,3]", "above 0"),
        ("train_dataloader.dataset.ignore_255=True", "No mask of the train split.*ignore_255"),
        ("model.test_cfg.mode=slide", "takes tile and overlap"),
    ],
)
def test_wrong_options(small_config, pairs, tmp_path, capsys, option, cause):
    folders = ("--data-root", pairs, "--work-dir", tmp_path)
    assert re.search(
        cause, refusal(capsys, "train", small_config, *folders, "--cfg-options", option)
    )


def test_faults_of_a_whole_split(small_config, change_checkpoint, pairs, tmp_path, capsys):
    root = shutil.copytree(pairs, tmp_path / "pairs")
    folders = ("--data-root", root, "--work-dir", tmp_path)
    for path in root.glob("train/[AB]/*"):
        save_geotiff(np.asarray(Image.open(path)) * np.uint16(257), path.with_suffix(".tif"))
        path.unlink()
    assert "normalises by a mean of" in refusal(capsys, "train", small_config, *folders)
    for path in root.glob("*/label/*"):
        save(0 * load_binary_mask(path), path)
    assert "nothing to learn" in refusal(capsys, "train", small_config, *folders)
    run("test", small_config, change_checkpoint, *folders)
    assert "No mask of the test split" in log_of(tmp_path)


def test_the_documented_config_is_short_and_loads(tmp_path):
    text = portable_text("custom-change-detection")
    assert len(text.splitlines()) < 15
    (tmp_path / "mine.py").write_text(text)
    model = MODELS.build({"_scope_": "mmseg", **load_config(tmp_path / "mine.py").model})
    assert model.bands == len(model.data_preprocessor.band_mean) == 4
