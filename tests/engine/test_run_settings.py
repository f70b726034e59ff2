"""Settings follow the run: its length, its weights and its number of processes."""

from pathlib import Path

import numpy as np
import pytest

from mmfractal.apis import evaluate, load_config, train
from mmfractal.checkpoints import write_checkpoint

from .. import synthetic
from ..commands import CONFIGS, derive_config, open_checkpoint, refusal, run
from ..configs.test_labels_kept import TINY
from ..ranks import run_on_two_ranks

IMAGENET = "fractalmamba-tiny_8xb128_in1k"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def settings_of(runner, setting):
    groups = runner.optim_wrapper.optimizer.param_groups
    found = {parameter: group[setting] for group in groups for parameter in group["params"]}
    return {name: found[parameter] for name, parameter in runner.model.named_parameters()}


def rates_of(runner):
    """Of the backbone, and of the rest."""
    rates = settings_of(runner, "initial_lr").items()
    return [{round(r, 9) for n, r in rates if ("backbone" in n) == wanted} for wanted in (1, 0)]


def assert_only_matrices_decay(runner):
    for name, decay in settings_of(runner, "weight_decay").items():
        if "bias" in name or runner.model.get_parameter(name).ndim < 2:
            assert decay == 0 or ("step_bias" in name and not runner.cfg.get("recipe")), name
        elif name.endswith("weight"):
            assert decay == 0.05, name


@pytest.mark.parametrize("backbone", ["timm:test_convnext.r160_in1k", None])
def test_a_recipe_decays_no_norm_or_bias(classifier, downloads, backbone):
    options = TINY | {"recipe.backbone_lr_share": 0.25}
    config = load_config("classify", data_root=classifier.data, backbone=backbone, options=options)
    runner = train(config, max_steps=1, validate=False)
    assert_only_matrices_decay(runner)
    assert rates_of(runner) == [{5e-4}, {2e-3}]


@pytest.mark.parametrize("way", ["flag", "load_from", "file"])
def test_pretrained_weights_learn_slowly_also_once_resumed(classifier, way):
    weights = str(classifier.checkpoint)
    rule = f"model = dict(backbone=dict(init_cfg=dict(type='Pretrained', checkpoint={weights!r})))"
    file = derive_config(Path("mine.py"), classifier.config, rule if way == "file" else "")
    config = load_config(file, options={"load_from": weights} if way == "load_from" else {})
    runner = train(
        config, pretrained=weights if way == "flag" else None, max_steps=1, validate=False
    )
    assert rates_of(runner) == [{1e-4}, {1e-3}]
    assert_only_matrices_decay(runner)
    resumed = train(load_config(file), resume=True, max_steps=2, validate=False)
    assert rates_of(resumed) == [{1e-4}, {1e-3}]


@pytest.mark.parametrize(
    ("text", "options", "rate"),
    [
        ("", {"optim_wrapper.optimizer.lr": 1e-3}, 1e-3),
        ("optim_wrapper = dict(optimizer=dict(lr=3e-3))", {}, 3e-3),
        ("auto_scale_lr = dict(enable=True, base_batch_size=16)", {}, 2.5e-4),
    ],
)
def test_a_rate_that_the_user_set_or_that_is_low_stays(classifier, text, options, rate):
    config = load_config(derive_config(Path("mine.py"), classifier.config, text), options=options)
    runner = train(config, pretrained=classifier.checkpoint, max_steps=1, validate=False)
    assert rates_of(runner) == [{rate}, {rate}]


def test_random_weights_are_not_frozen(classifier, capsys):
    assert "--pretrained" in refusal(capsys, "train", classifier.config, "--freeze")
    assert not list(Path().glob("work_dirs/*/*"))


def test_frozen_stages_are_part_of_the_network_also_without_weights(classifier, capsys):
    flags = ("--max-steps", 1, "--no-validate", "--cfg-options", "model.backbone.frozen_stages=3")
    run("train", classifier.config, *flags)
    assert "NO PRETRAINED WEIGHTS" in capsys.readouterr().out


def test_an_optimiser_without_decay_can_replace_the_recipes(classifier):
    options = TINY | {"optim_wrapper.optimizer": {"_delete_": True, "type": "SGD", "lr": 0.1}}
    runner = train(load_config("classify", data_root=classifier.data, options=options))
    assert set(settings_of(runner, "weight_decay").values()) == {0}


def test_a_short_runs_average_is_near_its_last_weights(classifier):
    config = load_config(classifier.config)
    config.custom_hooks = load_config(IMAGENET).custom_hooks
    train(config, max_steps=1, validate=False)
    start = open_checkpoint("work_dirs/tiny/iter_1.pth")["state_dict"]["head.fc.weight"]
    last = train(config, resume=True, max_steps=9, validate=False).model.head.fc.weight
    average = open_checkpoint("work_dirs/tiny/iter_9.pth")["state_dict"]["head.fc.weight"]
    assert 0 < (average - last).norm() < 0.3 * (start - last).norm()


def test_a_papers_config_reaches_its_batch_and_an_earlier_run_keeps_its_own(classifier):
    config = load_config(classifier.config, options={"auto_scale_lr.base_batch_size": 12})
    assert train(config, max_steps=1, validate=False).train_dataloader.samples_per_step == 12
    train(config, accumulate=1, max_steps=1, validate=False)
    resumed = train(config, resume=True, max_steps=2, validate=False)
    assert resumed.train_dataloader.samples_per_step == 4


def test_every_config_that_is_named_for_eight_gpus_accumulates():
    named = [path for path in CONFIGS.rglob("*_8xb*.py") if "tiny" in path.name]
    assert len(named) > 10
    assert all(load_config(path).auto_scale_lr.get("accumulate") for path in named)


def test_a_recipes_steps_count_accumulation_and_ranks(classifier):
    own = f"recipe = dict(arch={TINY['recipe.arch']}, size=32, batch_size=2, effort=0)"
    command = ("train", derive_config(Path("mine.py"), "classify.py", own), "--no-validate")
    command += ("--data-root", classifier.data, "--accumulate", 3, "--max-steps", 1)
    run_on_two_ranks(*command)
    steps = open_checkpoint("work_dirs/mine/iter_1.pth")["config"]["train_cfg"]["max_iters"]
    assert steps * 2 * 3 * 2 == 3 * 24  # three passes over the photos


@pytest.mark.parametrize("is_released", [False, True])
def test_the_step_limit_ends_one_run_only(classifier, is_released):
    run("train", classifier.config, "--work-dir", "run", "--max-steps", 10, "--no-validate")
    if is_released:
        stored = open_checkpoint("run/iter_10.pth")
        stored["config"]["train_cfg"]["max_steps"] = 10
        write_checkpoint(stored, "run/iter_10.pth")
        with Path("run/tiny.py").open("a") as file:
            file.write("\ntrain_cfg['max_steps'] = 10\n")
    run("train", "run/tiny.py", "--resume")
    assert open_checkpoint("run/epoch_2.pth")["meta"]["iter"] == 12


def test_a_best_score_that_does_not_exist_is_refused_before_the_first_step(task, capsys):
    wrong = ("default_hooks.checkpoint.save_best=top7", "default_hooks.checkpoint.rule=greater")
    message = refusal(capsys, "train", task.config, "--work-dir", "run", "--cfg-options", *wrong)
    assert any(name in message for name in ("accuracy/top1", "coco/bbox_mAP", "mIoU"))
    assert not list(Path("run").glob("*.pth"))


def test_a_batch_of_several_sizes_is_scored_as_its_images_alone():
    for split in ("train", "val"):
        for index, shape in enumerate([(64, 96), (80, 64), (64, 96)]):
            synthetic.save(np.tri(*shape, dtype=np.uint8), Path(f"data/masks/{split}/{index}.png"))
            photo = synthetic.noise(*shape, seed=(index, len(split)))
            synthetic.save(photo, Path(f"data/images/{split}/{index}.png"))
    options = TINY | {"recipe.width": 8, "val_dataloader.batch_size": 2}
    config = load_config("segment", data_root="data", options=options)
    validated = train(config).message_hub.get_scalar("val/mIoU").current()
    for config.test_dataloader.batch_size in (1, 3):
        assert evaluate(config, "work_dirs/segment")["mIoU"] == validated
