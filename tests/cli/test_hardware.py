"""What a first run meets on other hardware, with stand-ins for that hardware."""

from argparse import _SubParsersAction

import pytest
import torch
from mmengine.device import utils
from torch.distributed.run import get_args_parser

from mmfractal.apis import load_config, train
from mmfractal.cli import build_parser
from mmfractal.engine.replacements import replace_optim_wrapper
from mmfractal.errors import UserError

from ..commands import finish, open_checkpoint, refusal, run, start
from ..configs.test_labels_kept import TINY
from ..ranks import variables_of

ONE_STEP = ("--max-steps", 1, "--no-validate")


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flags_of(parser):
    for action in parser._actions:
        yield from action.option_strings
        for command in action.choices.values() if isinstance(action, _SubParsersAction) else ():
            yield from flags_of(command)


def test_torchrun_passes_on_every_flag():
    flags = set(flags_of(build_parser()))
    assert "--data-root" in flags
    for flag in flags:
        for words in (["train", flag, "value"], ["train", f"{flag}=value"]):
            args = get_args_parser().parse_args(["--nproc-per-node=8", "-m", "mmfractal", *words])
            assert args.training_script_args == words


def test_the_trackers_released_flag_still_works():
    assert build_parser().parse_args(["train", "classify", "--log", "wandb"]).log_to == ["wandb"]


def test_only_a_model_that_scans_needs_the_scans_kernel(classifier, downloads, monkeypatch):
    monkeypatch.setenv("MMFRACTAL_BACKEND", "cuda")  # which cannot run here
    options = {"data_root": classifier.data, "options": TINY}
    config = load_config("classify", backbone="timm:test_resnet.r160_in1k", **options)
    assert train(config, validate=False).iter == 2
    with pytest.raises(UserError, match="cuda scan back end"):
        train(load_config("classify", **options))


def test_gradients_are_clipped_on_an_apple_gpu(monkeypatch):
    """There, PyTorch has no foreach kernels, and refuses a call that asks for them."""
    monkeypatch.setattr(utils, "DEVICE", "mps")
    for check in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, check, lambda *_: False)
    for name in ("classify", "change", "change-detection", "distill"):
        clipping = replace_optim_wrapper(load_config(name).optim_wrapper)["clip_grad"]
        (weight := torch.zeros(1)).grad = torch.tensor([99.0])
        torch.nn.utils.clip_grad_norm_(weight, **clipping)
        assert weight.grad.item() == pytest.approx(clipping["max_norm"])


def test_a_named_cpu_is_used_beside_a_gpu(classifier, monkeypatch, capsys):
    monkeypatch.setattr(utils, "DEVICE", "cuda")
    monkeypatch.setattr("mmfractal.utils.driver.unusable_gpu", lambda: "cause; fix")
    run("train", classifier.config, "--device", "cpu", *ONE_STEP)
    run("test", classifier.config, "work_dirs/tiny", "--device", "cpu")
    assert open_checkpoint("work_dirs/tiny/iter_1.pth")["meta"]["iter"] == 1
    assert utils.DEVICE == "cuda"
    assert "device abacus" in refusal(capsys, "train", classifier.config, "--device", "abacus")


@pytest.mark.parametrize("variables", [{}, variables_of("torchrun", "0")], ids=["alone", "ranks"])
def test_a_gpu_that_cannot_be_used_stops_the_run(classifier, monkeypatch, capsys, variables):
    monkeypatch.setattr("mmfractal.utils.driver.unusable_gpu", lambda: "it is too old; update it")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    message = refusal(capsys, "train", classifier.config, *ONE_STEP)
    assert "too old" in message
    assert "--device cpu" in message


@pytest.mark.parametrize("command", ["sweep --sizes 32", "robustness --only clean"])
def test_it_also_stops_a_study(classifier, monkeypatch, capsys, command):
    monkeypatch.setattr("mmfractal.utils.driver.unusable_gpu", lambda: "it is too old; update it")
    name, *flags = command.split()
    flags += ("--data-root", classifier.data, "--limit", 2, "--workers", 0, "--out", "out")
    assert "too old" in refusal(capsys, name, classifier.checkpoint, *flags)
    run(name, classifier.checkpoint, *flags, "--device", "cpu")


@pytest.mark.parametrize("device", ["hpu", "xla"])
def test_an_absent_device_gets_a_short_message(classifier, capsys, device):
    message = refusal(capsys, "train", classifier.config, "--device", device)
    assert device in message and len(message) < 200


def test_a_step_that_does_not_fit_in_memory_gets_one_message(classifier, monkeypatch, capsys):
    monkeypatch.setattr(torch.Tensor, "backward", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "Lower the batch_size" in refusal(capsys, "train", classifier.config, *ONE_STEP)


@pytest.mark.slow
def test_the_training_script_passes_on_the_trackers_released_flag(classifier):
    process = start("dist_train.sh", classifier.config, 1, "--log", "abacus")
    assert "--log-to: invalid choice" in finish(process, succeeds=False)
