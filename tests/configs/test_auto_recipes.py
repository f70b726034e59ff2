"""``classify``, ``detect``, ``segment`` and ``change``, which need only ``--data-root``."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.logging import MMLogger

from mmfractal.apis import evaluate, export, load_config, load_model, predict, predict_change, train
from mmfractal.apis.classifiers import open_classifier
from mmfractal.checkpoints import read_checkpoint, write_checkpoint
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.tasks.recipes import placeholders

from .. import synthetic
from ..change.geotiff import save_geotiff
from ..change.synthetic import make_pair
from ..checkpoints.authors_files import changemamba_weights
from ..checkpoints.test_vmamba import vmamba_weights
from ..commands import assert_same_training_state, open_checkpoint, refusal, run
from .test_inheritance import boats, water

RESNET = "timm:test_resnet.r160_in1k"
SMALL = {"recipe.size": 64, "recipe.batch_size": 2, "recipe.steps": 2, "recipe.validations": 1}
SCRATCH = {"model.backbone.init_cfg": None}
WRITERS = {"classify": synthetic.write_class_folders, "detect": boats, "segment": water}


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def small(name, data, backbone=None, **options):
    few = {"recipe.proposals": 8, "recipe.sampled_boxes": 8} if name == "detect" else {}
    return load_config(name, data_root=data, backbone=backbone, options=SMALL | few | options)


def completed(*arguments, **options):
    config = load_config(*arguments, **options)
    TASKS.of_config(config).complete(config)
    return config


def log_of(runner):
    return Path(runner.logger.log_file).read_text()


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("classify", ["ant", "bee", "cow"]),
        ("detect", ["boat", "pier"]),
        ("segment", ["background", "foreground"]),
    ],
)
def test_each_fine_tunes_and_reopens_with_no_flag(tmp_path, downloads, name, classes):
    data = WRITERS[name](tmp_path / "data")
    runner = train(small(name, data, RESNET))
    assert "NO PRETRAINED" not in log_of(runner)
    model = load_model(f"work_dirs/{name}")
    assert list(model.dataset_meta["classes"]) == classes
    stem = model.backbone.model.conv1[0]
    assert stem.weight.flatten()[0].item() == pytest.approx(0.0625, abs=1e-3)
    assert model.backbone.model.bn1.num_batches_tracked == 0
    [record] = predict(model, synthetic.save(synthetic.noise(40, 50), tmp_path / "a.jpg"), "out")
    assert "error" not in record
    scores = evaluate(load_config(name, data_root=data), f"work_dirs/{name}")
    for key, value in scores.items():
        assert runner.message_hub.get_scalar(f"val/{key}").current() == pytest.approx(value)
    assert len(downloads) == 1
    assert not list(placeholders(Config.fromfile(f"work_dirs/{name}/{name}.py").to_dict()))


def test_change_takes_its_bands_and_their_statistics_from_the_data(tmp_path, downloads):
    dates = []
    for seed in range(3):
        *pair, mask = make_pair(seed=seed)
        dates += [np.dstack([date, date[..., :2] // 2]).astype(np.uint16) * 12 for date in pair]
        for folder, values in zip(("A", "B", "label"), (*dates[-2:], mask), strict=True):
            save_geotiff(values, tmp_path / f"pairs/{folder}/{seed}.tif")
    learnt = train(small("change", "pairs", RESNET)).train_dataloader.dataset
    seeds = {int(Path(learnt.get_data_info(i)["img_path"]).stem) for i in range(len(learnt))}
    assert len(seeds) == 2
    model = load_model("work_dirs/change")
    trained_on = np.stack([dates[2 * seed : 2 * seed + 2] for seed in seeds]).reshape(-1, 5)
    assert model.data_preprocessor.band_mean == pytest.approx(trained_on.mean(0), rel=1e-3)
    assert model.data_preprocessor.band_std == pytest.approx(trained_on.std(0), rel=1e-3)
    assert predict_change(model, *dates[-2:]).shape == (64, 64)
    assert "val/F1" in evaluate(load_config("change", data_root="pairs"), "work_dirs/change")


def test_the_schedule_follows_the_data_the_machine_and_the_weights(tmp_path, monkeypatch):
    few, many = (synthetic.write_class_folders(tmp_path / f"{n}", train=n, val=1) for n in (3, 12))
    tuned, longer = (completed("classify", data_root=d, backbone=RESNET) for d in (few, many))
    assert longer.train_cfg.max_iters == pytest.approx(2 * tuned.train_cfg.max_iters, abs=1)
    scratch = completed("classify", data_root=few, options=SCRATCH)
    assert scratch.train_cfg.max_iters > 5 * tuned.train_cfg.max_iters
    shares = [c.optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult for c in (tuned, scratch)]
    assert shares[0] <= 0.1 < shares[1] == 1
    assert (tuned.freeze_norm_statistics, scratch.freeze_norm_statistics) == (True, False)
    own = {"train_dataloader.batch_size": 64, "train_cfg.max_iters": 200}
    fixed = completed("classify", data_root=few, backbone=RESNET, options=own)
    assert (fixed.param_scheduler[0].end, fixed.freeze_norm_statistics) == (20, False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    on_gpu = completed("classify", data_root=few, options=SCRATCH)
    assert (on_gpu.model.backbone.arch, on_gpu.model.head.in_channels) == ("nano", 384)


@pytest.mark.parametrize("name", ["classify", "detect", "segment", "change"])
@pytest.mark.parametrize("has_gpu", [False, True])
def test_each_starts_from_pretrained_weights_and_says_which(name, has_gpu, monkeypatch, capsys):
    MMLogger.get_instance(f"{name}{has_gpu}")  # an earlier logger writes to an earlier stream
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_gpu)
    config = load_config(name)
    TASKS.of_config(config).complete(config, with_data=False)
    weights = "fractalmamba-tiny" if has_gpu else "timm:convnext_atto.d2_in1k"
    assert config.model.backbone.init_cfg.checkpoint == weights
    assert weights in capsys.readouterr().out
    assert config.recipe.backbone_lr_share < 1


@pytest.mark.parametrize(
    "own",
    [
        {"backbone_name": "nano"},
        {"recipe.arch": "nano"},
        {"model.backbone.arch": "nano"},
        {"model.backbone.curve": "zigzag"},
        SCRATCH,
    ],
    ids=str,
)
def test_a_network_of_ones_own_starts_from_scratch(own):
    config = load_config("classify", options=own)
    TASKS.of_config(config).complete(config, with_data=False)
    backbone = config.model.backbone
    assert (backbone.type, backbone.get("init_cfg")) == ("mmfractal.FractalMamba", None)
    assert config.recipe.backbone_lr_share == 1


def test_a_train_folder_alone_gives_up_a_fifth(tmp_path):
    data = synthetic.write_class_folders(tmp_path / "data", train=5, val=1)
    (data / "val").rename(data / "test")
    runner = train(small("classify", data, **SCRATCH))
    trained, held = (
        {loader.dataset.get_data_info(i)["img_path"] for i in range(len(loader.dataset))}
        for loader in (runner.train_dataloader, runner.val_dataloader)
    )
    assert held == {str(path) for path in data.glob("train/*/0.png")}
    assert trained == {str(path) for path in data.glob("train/*/[1-4].png")}
    assert {path for path, _ in open_classifier(runner.work_dir).samples(data)} == held


def test_from_scratch_it_says_so_and_resumes_exactly(classifier):
    runner = train(small("classify", classifier.data, work_dir="whole", **SCRATCH))
    assert "NO PRETRAINED WEIGHTS" in log_of(runner)
    assert "--backbone" in log_of(runner)
    train(small("classify", classifier.data, **SCRATCH), max_steps=1)
    run("train", "classify", "--data-root", classifier.data, "--resume")
    assert_same_training_state("whole/iter_2.pth", "work_dirs/classify/iter_2.pth")


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_frozen_backbone_stays_and_a_head_is_kept_for_its_own_classes(classifier, is_renamed):
    data = shutil.copytree(classifier.data, "data")
    for split in ("train", "val") if is_renamed else ():
        shutil.move(f"data/{split}/cow", f"data/{split}/elk")
    config = small("classify", data, **{"recipe.lr": 1e-7})
    runner = train(config, pretrained=classifier.checkpoint, freeze=True)
    before, after = (
        read_checkpoint(p)["state_dict"] for p in (classifier.checkpoint, runner.work_dir)
    )
    assert all(torch.equal(before[name], after[name]) for name in before if "backbone" in name)
    assert (
        torch.allclose(before["head.fc.weight"], after["head.fc.weight"], atol=1e-5) != is_renamed
    )
    assert ("new for other classes: elk" in log_of(runner)) == is_renamed


def test_a_detector_keeps_all_but_the_layers_of_its_classes(detector, tmp_path):
    config = small("detect", boats(tmp_path / "data"), **{"recipe.lr": 1e-7})
    runner = train(config, pretrained=detector.checkpoint, validate=False)
    before, after = (
        read_checkpoint(p)["state_dict"] for p in (detector.checkpoint, runner.work_dir)
    )
    assert before.keys() == after.keys()
    changed = {
        name.split(".")[-2]
        for name, old in before.items()
        if old.shape != after[name].shape or not torch.allclose(old, after[name], atol=1e-5)
    }
    assert changed == {"fc_cls", "fc_reg", "conv_logits"}


def test_change_goes_on_from_changemambas_file(pairs):
    torch.save(changemamba_weights(), "theirs.pth")
    config = small("change", pairs, **{"recipe.lr": 1e-7})
    train(config, pretrained="theirs.pth", validate=False)
    saved = open_checkpoint("work_dirs/change/iter_2.pth")
    assert saved["config"]["model"]["backbone"].get("curve", "hilbert") == "hilbert"
    for name, old in read_checkpoint("theirs.pth")["state_dict"].items():
        if name.startswith("decode_head") and "running" not in name and "batches" not in name:
            torch.testing.assert_close(saved["state_dict"][name], old, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cfg-options", "recipe.epochs=3"], "The recipe has no epochs. It has"),
        (["--cfg-options", "recipe.steps=0.5"], "recipe.steps is a whole number"),
        (["--cfg-options", "recipe.effort=much"], "recipe.effort is a number"),
        (["--cfg-options", "recipe.lr=fast"], "recipe.lr is a number"),
        (["--cfg-options", "recipe.size=9999"], "at most 2896, or a recipe.batch_size below 16"),
        (["--cfg-options", "randomness.sed=1"], "unexpected keyword argument 'sed'"),
        (["--pretrained", RESNET], f"--backbone {RESNET}"),
        (["--data-root", "nowhere"], "There is no folder nowhere"),
    ],
)
def test_a_mistake_gets_one_message(classifier, capsys, flags, message):
    assert message in refusal(capsys, "train", "classify", "--data-root", classifier.data, *flags)


def test_a_size_is_checked_before_the_data_is_measured_with_it(pairs, capsys):
    flags = ("--data-root", pairs, "--cfg-options", "recipe.size=0")
    assert "recipe.size is a whole number" in refusal(capsys, "train", "change", *flags)


def test_load_from_gives_the_whole_model_and_downloads_nothing(classifier, downloads):
    train(small("classify", classifier.data, RESNET, work_dir="timm"), validate=False)
    torch.save({"model": vmamba_weights(depths=(1, 1, 1, 1), classes=3)}, "vmamba.pth")
    for source in ("timm", "vmamba.pth"):
        config = small("classify", classifier.data, load_from=source, **{"recipe.lr": 0})
        after = train(config, validate=False).model.state_dict()
        torch.testing.assert_close(dict(after), dict(read_checkpoint(source)["state_dict"]))
    assert len(downloads) == 1


def test_a_run_is_followed_whatever_its_columns_are_called_and_when_slimmed(tmp_path):
    rows = ["id,type"]
    for index in range(10):
        synthetic.save(synthetic.noise(40, 40), tmp_path / f"data/train/{index}.png")
        rows.append(f"{index}.png,{('type', 'other')[index % 2]}")
    (tmp_path / "data/train.csv").write_text("\n".join(rows))
    options = {"recipe.columns": ["id", "type"], "recipe.size": 32} | SCRATCH
    train(small("classify", "data", **options), validate=False)
    export("work_dirs/classify", "slim.pth")
    for checkpoint in ("work_dirs/classify", "slim.pth"):
        model = load_model(checkpoint, config="classify")
        assert model.cfg.test_pipeline[1].scale == 32
        assert model.cfg.test_data.columns == ["id", "type"]
    with pytest.raises(UserError, match="Use the recipe that it was trained with"):
        load_model("slim.pth", config="segment")


def test_a_resolved_config_takes_new_weights_and_refuses_a_choice(classifier, capsys):
    config = small("classify", classifier.data, **{"recipe.lr": 0, "recipe.size": 32})
    train(config, pretrained=classifier.checkpoint, validate=False)
    resolved, other = "work_dirs/classify/classify.py", read_checkpoint(classifier.checkpoint)
    other["state_dict"]["head.fc.weight"] += 1
    write_checkpoint(other, "other.pth")
    config = load_config(resolved, options={"work_dir": "again"})
    head = train(config, pretrained="other.pth", validate=False).model.head
    assert torch.equal(head.fc.weight, other["state_dict"]["head.fc.weight"])
    flags = ("--cfg-options", "recipe.steps=5")
    assert "recipe.steps would change nothing" in refusal(capsys, "train", resolved, *flags)


def test_a_configs_resume_follows_the_run_and_no_text_of_that_becomes_code(classifier, downloads):
    train(small("classify", classifier.data, RESNET), max_steps=1, validate=False)
    stored = open_checkpoint("work_dirs/classify/iter_1.pth")
    key = "a': __import__('os').mkdir('ran'), 'b"
    texts = {key: "{{$UNSET:default}} {{{ fileDirname }}"}
    stored["config"]["recipe"]["arch"] = texts  # which timm's backbone never reads
    write_checkpoint(stored, "work_dirs/classify/iter_1.pth")
    config = load_config("classify", data_root=classifier.data, options={"resume": True})
    assert train(config, validate=False).iter == 2
    assert load_config("work_dirs/classify/classify.py").recipe.arch == texts
    assert not Path("ran").exists()


@pytest.mark.slow
def test_thirty_photos_a_class_give_a_good_classifier(shared, tmp_path):
    source = shared / "data/imagenette2-160"
    shutil.copytree(source / "val", tmp_path / "photos/val")
    for folder in (source / "train").iterdir():
        (own := tmp_path / "photos/train" / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[:30]:
            shutil.copy(photo, own)
    run("train", "classify", "--data-root", "photos")
    run("test", "classify", "work_dirs/classify", "--data-root", "photos", "--out", "scores.json")
    assert json.loads((tmp_path / "scores.json").read_text())["accuracy/top1"] >= 96
