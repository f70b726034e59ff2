"""The papers' configs against the recipes, as resolved and as built."""

import math

import numpy as np
import pytest
import torch
from mmengine.registry import MODELS, PARAM_SCHEDULERS, TRANSFORMS, DefaultScope

from mmfractal.apis import load_config
from mmfractal.engine.replacements import replace_optim_wrapper

from ..commands import CONFIGS

GPUS = 8
IMAGENET, COCO, ADE20K = (
    sorted((CONFIGS / folder).glob("*fractalmamba*.py"))
    for folder in ("imagenet", "coco", "ade20k")
)
# Computed for VMamba blocks of these widths and depths; a state of 6 adds under 1%.
MILLIONS_OF_PARAMETERS = {
    "coco": {"micro": 31.0, "tiny": 49.8, "small": 69.7, "base": 108.0},
    "ade20k": {"nano": 35.8, "micro": 41.1, "tiny": 61.9, "small": 81.8, "base": 122.0},
}
CLASSIFIER_PARAMETERS = {
    "tiny": 30_456_438,
    "micro": 11_444_977,
    "nano": 6_975_026,
    "small": 50_777_533,
    "base": 89_397_501,
}


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def build(config):
    """The parameter count, each parameter's weight decay, and the optimiser's wrapper."""
    from mmengine.optim import build_optim_wrapper

    with DefaultScope.overwrite_default_scope(config.default_scope), torch.device("meta"):
        model = MODELS.build(config.model)
        wrapper = build_optim_wrapper(model, replace_optim_wrapper(config.optim_wrapper))
    groups = wrapper.optimizer.param_groups
    decay = {id(p): group["weight_decay"] for group in groups for p in group["params"]}
    assert type(wrapper.optimizer) is torch.optim.AdamW
    assert {(group["betas"], group["eps"]) for group in groups} == {((0.9, 0.999), 1e-8)}
    assert {group["lr"] for group in groups} == {config.optim_wrapper.optimizer.lr}
    parameters = dict(model.named_parameters())
    return parameters, {name: decay[id(p)] for name, p in parameters.items()}


def learning_rates(config, steps_per_epoch, epochs):
    """The rate at each step, with the schedulers stepped as MMEngine's hook steps them."""
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=config.optim_wrapper.optimizer.lr)
    schedulers = []
    for options in config.param_scheduler:
        end = epochs if options.get("by_epoch", True) else epochs * steps_per_epoch
        defaults = {"optimizer": optimiser, "epoch_length": steps_per_epoch, "end": end}
        schedulers.append(PARAM_SCHEDULERS.build(options, default_args=defaults))
    rates = []
    for step in range(1, epochs * steps_per_epoch + 1):
        rates.append(optimiser.param_groups[0]["lr"])
        optimiser.step()
        for scheduler in schedulers:
            if not scheduler.by_epoch or step % steps_per_epoch == 0:
                scheduler.step()
    return rates


def batch(config):
    assert config.auto_scale_lr.base_batch_size == GPUS * config.train_dataloader.batch_size
    return config.auto_scale_lr.base_batch_size


def steps_of(config):
    return {step["type"]: step for step in config.train_dataloader.dataset.pipeline}


def test_every_size_has_its_configs():
    assert (len(IMAGENET), len(COCO), len(ADE20K)) == (5, 8, 5)


@each(IMAGENET)
def test_imagenet(path):
    config = load_config(path)
    assert (batch(config), config.train_cfg.max_epochs) == (1024, 300)
    assert config.optim_wrapper.type == "AmpOptimWrapper"
    assert config.optim_wrapper.clip_grad == {"max_norm": 5.0}
    assert [hook["momentum"] for hook in config.custom_hooks] == [pytest.approx(1 - 0.9999)]
    assert [a["alpha"] for a in config.model.train_cfg.augments] == [0.8, 1.0]
    assert config.model.head.loss.label_smooth_val == 0.1
    steps = steps_of(config)
    assert (steps["RandAugment"].magnitude_level, steps["RandAugment"].magnitude_std) == (9, 0.5)
    assert (steps["RandomErasing"].erase_prob, steps["RandomErasing"].mode) == (0.25, "rand")
    assert steps["RandomResizedCrop"].interpolation == "bicubic"

    rates = learning_rates(config, steps_per_epoch=10, epochs=300)
    warm_up = torch.linspace(1e-6, 1e-3, 200, dtype=torch.float64).tolist()
    cosine = [1e-5 + 99e-5 * (1 + math.cos(math.pi * t / 2800)) / 2 for t in range(2800)]
    assert rates == pytest.approx(warm_up + cosine)

    parameters, decay = build(config)
    assert sum(map(torch.numel, parameters.values())) == CLASSIFIER_PARAMETERS[path.stem[13:-12]]
    for name, parameter in parameters.items():
        exempt = parameter.ndim <= 1 or name.endswith((".A_log", ".D"))
        assert decay[name] == (0 if exempt else 0.05), name


def check_dense_model(path, config, weight_decay):
    parameters, decay = build(config)
    size = path.stem.split("_")[1].removeprefix("fractalmamba-")
    expected = MILLIONS_OF_PARAMETERS[path.parent.name][size] * 1e6
    assert sum(map(torch.numel, parameters.values())) == pytest.approx(expected, rel=0.02)
    for name in parameters:
        exempt = "norm" in name or name.endswith((".gamma", ".A_log"))
        assert decay[name] == (0 if exempt else weight_decay), name
    assert not config.optim_wrapper.get("clip_grad")
    assert config.expects_pretrained
    assert batch(config) == 16


@each(COCO)
def test_coco(path):
    config = load_config(path)
    check_dense_model(path, config, weight_decay=0.05)
    epochs, drops = (36, (27, 33)) if "3x" in path.stem else (12, (8, 11))
    assert config.train_cfg.max_epochs == epochs
    assert config.val_evaluator.metric == ["bbox", "segm"]
    expected = [1e-4 * 0.1 ** sum(t >= 200 * e for e in drops) for t in range(200 * epochs)]
    expected[:1000] = torch.linspace(1e-7, 1e-4, 1000, dtype=torch.float64).tolist()
    assert learning_rates(config, 200, epochs) == pytest.approx(expected)
    steps = steps_of(config)
    assert steps["RandomFlip"].prob == 0.5
    choice = steps["mmfractal.RandomScale" if epochs == 12 else "RandomChoice"]
    [resize], [shrink, crop, again] = choice.transforms
    assert resize.scales == [(480 + 32 * i, 1333) for i in range(11)]
    assert [side for side, _ in shrink.scales] == [400, 500, 600]
    assert (crop.crop_type, crop.crop_size, again) == ("absolute_range", (384, 600), resize)
    assert config.test_dataloader.dataset.pipeline[1].scale == (1333, 800)


@pytest.mark.parametrize("scale", [None, (1333, 800), [1333, 800]])
def test_coco_1x_draws_its_scale_unless_a_config_sets_one(scale):
    options = {"train_dataloader.dataset.pipeline.2.scale": scale} if scale else {}
    config = load_config("mask-rcnn_fractalmamba-tiny_fpn_8xb2-1x_coco", options=options)
    with DefaultScope.overwrite_default_scope("mmdet"):
        step = TRANSFORMS.build(config.train_dataloader.dataset.pipeline[2])
    np.random.seed(0)
    sample = {"img": np.zeros((60, 60, 1), np.uint8), "img_shape": (60, 60)}
    shapes = [step(dict(sample))["img"].shape[:2] for _ in range(40)]
    if scale:
        assert set(shapes) == {(800, 800)}
    else:
        assert len({min(shape) for shape in shapes} & set(range(480, 801, 32))) > 5
        assert any(height != width for height, width in shapes)  # which only a crop gives


@each(sorted((CONFIGS / "hrsod").glob("*_duts.py")))
def test_pgnet_on_duts(path):
    config = load_config(path, data_root="sod")
    train, test = config.train_dataloader.dataset, config.test_dataloader.dataset
    assert (train.data_root, test.data_root) == ("sod", "sod")
    assert list(train.data_prefix.values()) == ["DUTS-TR/DUTS-TR-Image", "DUTS-TR/DUTS-TR-Mask"]
    assert test.data_prefix.img_path == "HRSOD_release/HRSOD_test"
    assert config.val_dataloader == config.test_dataloader
    assert config.model.cnn.init_cfg.checkpoint == "timm:resnet18.tv_in1k"
    assert (batch(config), config.train_cfg.max_epochs) == (16, 32)
    assert config.model.train_sizes == (960, 992, 1024, 1056, 1088)
    rates = learning_rates(config, steps_per_epoch=10, epochs=32)
    assert (max(rates), np.argmax(rates)) == (pytest.approx(0.015), 159)

    # PGNet's own step: its loss halved, at its stated rate and decay.
    stated = {"lr": 0.03, "momentum": 0.9, "nesterov": True, "weight_decay": 5e-4}
    ours = {key: value for key, value in config.optim_wrapper.optimizer.items() if key != "type"}
    weights = [torch.ones(3, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    for weight, options, share in zip(weights, (stated, ours), (0.5, 1), strict=True):
        optimiser = torch.optim.SGD([weight], **options)
        for _ in range(5):
            weight.grad = share * torch.arange(3) * weight.detach()
            optimiser.step()
    torch.testing.assert_close(*weights)
    assert config.optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult == 0.1


@each(ADE20K)
def test_ade20k(path):
    config = load_config(path)
    check_dense_model(path, config, weight_decay=0.01)
    assert config.train_cfg.max_iters == 160_000
    assert steps_of(config)["RandomCrop"].crop_size == (512, 512)
    scales = [step.scale_factor for step in config.tta_pipeline[1].transforms[0]]
    assert scales == [0.5, 0.75, 1.0, 1.25, 1.5, 1.75]
    rates = learning_rates(config, steps_per_epoch=3000, epochs=1)  # the decay ends with the run
    ramps = [
        torch.linspace(*ends, 1500, dtype=torch.float64) for ends in ((6e-11, 6e-5), (6e-5, 0))
    ]
    assert rates == pytest.approx(torch.cat(ramps).tolist())


@pytest.mark.parametrize(("size", "millions"), [("small", 54.0), ("base", 92.4)])
def test_the_larger_change_detectors(size, millions):
    """VMamba's backbone without its head, and ChangeMamba's decoder of about 4.7M."""
    config = load_config(f"fractalmamba-{size}_8xb2-20k_levir-cd-plus-256x256")
    with DefaultScope.overwrite_default_scope(config.default_scope), torch.device("meta"):
        model = MODELS.build(config.model)
    assert sum(map(torch.numel, model.parameters())) == pytest.approx(millions * 1e6, rel=0.02)
    assert tuple(model.decode_head.in_channels) == model.backbone.out_channels
    assert model.decode_head.arrangements[0].stacked[1].mixer.conv.in_channels == 2 * 128
