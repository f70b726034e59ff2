"""Each of --cfg-options takes effect, or is refused."""

import re

import numpy as np
import pytest
from mmcv.transforms import Resize

from mmfractal.apis import load_config
from mmfractal.cli import build_parser

from ..commands import ROOT, refusal

IMAGENET = "fractalmamba-tiny_8xb128_in1k"


def overridden(name, *pairs):
    args = build_parser().parse_args(["train", name, "--cfg-options", *pairs])
    return load_config(name, options=args.cfg_options)


@pytest.mark.parametrize("name", ["imagenette", IMAGENET, "classify", "segment"])
def test_a_pipeline_variable_reaches_the_loaders_that_copied_it(name):
    config = overridden(name, "test_pipeline.1.scale=97")
    loaders = (config.train_dataloader, config.val_dataloader, config.test_dataloader)
    assert [each.dataset.pipeline[1].get("scale") == 97 for each in loaders] == [False, True, True]


def test_a_list_becomes_a_tuple_only_where_it_replaces_one():
    config = overridden("detect", "test_pipeline.1.scale=160,160", "model.neck.in_channels=1,2")
    assert config.model.neck.in_channels == [1, 2]
    resize = Resize(config.val_dataloader.dataset.pipeline[1].scale, keep_ratio=True)
    assert resize({"img": np.zeros((20, 40, 3), np.uint8)})["img"].shape == (80, 160, 3)


def test_the_optimizer_variable_reaches_its_wrapper():
    config = overridden("upernet_fractalmamba-tiny_8xb2-160k_ade20k-512x512", "optimizer.lr=0.5")
    assert config.optim_wrapper.optimizer.lr == 0.5


@pytest.mark.parametrize(
    ("name", "pair", "message"),
    [
        ("imagenette", "size=128", "size is only a variable"),
        ("imagenette", "loader.batch_size=2", "loader is only a variable"),
        ("imagenette", "trian_cfg.max_epochs=1", "Did you mean train_cfg?"),
        ("imagenette", "epochs=1", "Did you mean train_cfg.max_epochs?"),
        ("imagenette", "lr=1", "Did you mean optim_wrapper.optimizer.lr?"),
        ("imagenette", "test_pipeline.9.scale=1", "Cannot apply"),
        ("classify", "max_epochs=3", "Did you mean recipe.steps?"),
        ("classify", "epochs=3", "Did you mean recipe.steps?"),
        ("classify", "flip=0.5", "Did you mean recipe.flip?"),
        ("classify", "seed=1", "Did you mean randomness.seed?"),
        ("imagenette", "max_iters=3", "Did you mean train_cfg.max_epochs?"),
        ("classify", "recipe.size=12000", "at most 11585"),
        ("segment", "recipe.size=12000", "at most 11585"),
        ("classify", "recipe.flip=2", "recipe.flip is the share"),
    ],
)
def test_one_that_cannot_work_is_refused_before_any_data_is_read(name, pair, message, capsys):
    flags = ("--data-root", "nowhere", "--cfg-options", pair)
    assert message in refusal(capsys, "train", name, *flags)


@pytest.mark.parametrize("name", [IMAGENET, "imagenette", "classify"])
@pytest.mark.parametrize(
    "text", ["dict(embed_dims=8, depths=(1,1))", "{'embed_dims': 8, depths: (1, 1)}"]
)
def test_a_value_may_be_a_dictionary(name, text):
    config = overridden(name, "randomness.seed=3", f"model.backbone.arch={text}", "resume=True")
    assert config.model.backbone.arch == {"embed_dims": 8, "depths": (1, 1)}
    assert (config.randomness.seed, config.resume) == (3, True)


def test_a_misspelt_option_of_the_checkpoint_hook_is_refused(classifier, tmp_path, capsys):
    flags = ("--work-dir", tmp_path, "--cfg-options", "default_hooks.checkpoint.max_keep=3")
    assert "no option max_keep" in refusal(capsys, "train", classifier.config, *flags)


def test_a_value_is_never_run(capsys):
    with pytest.raises(SystemExit):
        overridden("classify", "recipe=dict(size=print('ran'))")
    printed = capsys.readouterr()
    assert (printed.out, "plain values" in printed.err) == ("", True)


def test_every_entry_that_the_source_reads_may_be_set():
    sources = (file.read_text("utf-8") for file in (ROOT / "mmfractal").rglob("*.py"))
    read = set(re.findall(r'\b(?:config|runner\.cfg|self\.cfg)\.get\("(\w+)"', "".join(sources)))
    assert "check_data" in read
    for key in read - {"model", "data_root", "test_pipeline", "test_data"}:
        load_config("distill", options={key: None})
