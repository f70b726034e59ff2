"""Which dtype mixed precision takes on a pretended GPU, and what a bad float16 step does."""

import json

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmfractal.engine import divergence, optimisers, precision
from mmfractal.nn import FractalMixer

from ..commands import derive_config, open_checkpoint, refusal, run

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the runner would take the GPU")
FLOAT16 = """
optim_wrapper = dict(type="AmpOptimWrapper", dtype="float16", loss_scale=dict(init_scale=8.0))
"""


@HOOKS.register_module(force=True)
class Overflow(Hook):
    """At these steps the backbone's output, or only one gradient, is not finite."""

    def __init__(self, steps, what="loss"):
        self.steps, self.what = steps, what

    def before_train(self, runner):
        def spoil(x):
            return x * torch.inf if runner.iter in self.steps else x

        backbone = runner.model.backbone
        if self.what == "loss":
            backbone.register_forward_hook(lambda _, __, maps: tuple(map(spoil, maps)))
        else:
            next(backbone.parameters()).register_hook(spoil)


@pytest.fixture
def dtypes(monkeypatch):
    """Those that the mixers have computed in."""
    seen, forward = set(), FractalMixer.forward

    def recording(self, tokens):
        output = forward(self, tokens)
        seen.add(output.dtype)
        return output

    monkeypatch.setattr(FractalMixer, "forward", recording)
    return seen


@pytest.mark.parametrize(
    ("capability", "compiled_mmcv", "other_rank", "expected"),
    [
        ((7, 5), False, True, torch.float16),
        ((8, 0), False, True, torch.bfloat16),
        ((12, 0), False, True, torch.bfloat16),
        ((9, 0), True, True, torch.float16),
        ((9, 0), False, False, torch.float16),
    ],
)
def test_a_gpu_takes_bfloat16_where_it_is_native(
    monkeypatch, capability, compiled_mmcv, other_rank, expected
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(precision, "has_compiled_operators", lambda: compiled_mmcv)
    monkeypatch.setattr(precision, "all_gather_object", lambda own: [own, other_rank])
    assert precision.autocast_dtype("cuda:1") == expected
    assert precision.autocast_dtype("cpu") == torch.bfloat16


@pytest.fixture
def wrap(monkeypatch):
    """Builds the wrapper of an H100. Its scaler is the CPU's, which is the same class."""
    scaler = torch.amp.GradScaler
    monkeypatch.setattr(optimisers, "get_device", lambda: "cuda")
    monkeypatch.setattr(precision, "has_compiled_operators", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.amp, "GradScaler", lambda _, **options: scaler("cpu", **options))

    def wrap(**options):
        optimiser = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.5)
        return optimisers.AutocastOptimWrapper(optimizer=optimiser, **options)

    return wrap


def test_a_float16_run_resumes_as_it_was_unless_told_otherwise(wrap):
    def resumed(saved, **options):
        wrapper = wrap(**options)
        wrapper.load_state_dict(saved.state_dict())
        return wrapper.cast_dtype, wrapper.loss_scaler.get_scale()

    old = wrap(dtype="float16", loss_scale={"init_scale": 128.0})
    assert resumed(old) == (torch.float16, 128)
    assert resumed(old, dtype="bfloat16") == resumed(wrap()) == (torch.bfloat16, 1)
    assert resumed(wrap(), dtype="float16") == (torch.float16, 65536)


def test_a_fixed_scale_stays_and_still_tells_of_a_skipped_step(wrap):
    wrapper = wrap(dtype="float16", loss_scale=512.0)
    (weight,) = wrapper.optimizer.param_groups[0]["params"]
    for factor, skipped, expected in ((torch.inf, True, 1.0), (1.0, False, 0.5)):
        wrapper.update_params(factor * weight.sum())
        assert (wrapper.has_skipped, weight.item()) == (skipped, expected)
        assert wrapper.loss_scaler.get_scale() == 512


def test_test_and_sweep_take_the_devices_dtype(classifier, tmp_path, monkeypatch, dtypes):
    """As on a GPU, that dtype is not PyTorch's default. Cells of the other one are run again."""
    sweep = ("sweep", classifier.checkpoint, "--data-root", classifier.data, "--sizes", 32)
    sweep += ("--out", tmp_path / "sweep", "--workers", 0)
    test = ("test", classifier.config, classifier.checkpoint, "--work-dir", tmp_path)
    run(*sweep, "--amp")
    assert dtypes == {torch.bfloat16}
    for module in ("engine.precision", "apis.resolution_sweep"):
        monkeypatch.setattr(f"mmfractal.{module}.autocast_dtype", lambda device: torch.float16)
    # MMEngine asks for the default as this does, but only on a GPU.
    monkeypatch.setattr("mmengine.runner.loops.autocast", lambda **on: torch.autocast("cpu", **on))
    for command in (sweep, test):
        dtypes.clear()
        run(*command, "--amp")
        assert dtypes == {torch.float16}
    assert torch.get_autocast_dtype("cpu") == torch.bfloat16


def test_a_bad_float16_loss_leaves_no_trace(segmentor, tmp_path, capsys):
    """Not in the weights, BatchNorm's statistics or the scale."""
    text = FLOAT16 + "custom_hooks = [dict(type='Overflow', steps=[1])]"
    config = derive_config(tmp_path / "c.py", segmentor.config, text)
    options = ("default_hooks.checkpoint.interval=1", "default_hooks.checkpoint.max_keep_ckpts=3")
    options += ("default_hooks.logger.interval=1",)
    command = ("train", config, "--work-dir", tmp_path, "--max-steps", 3, "--no-validate")
    run(*command, "--cfg-options", *options)
    assert "The loss is nan at step 2. Training goes on" in capsys.readouterr().out
    before, skipped, after = (open_checkpoint(tmp_path / f"iter_{n}.pth") for n in (1, 2, 3))
    assert skipped["optimizer"]["loss_scaler"] == before["optimizer"]["loss_scaler"]
    for name, tensor in before["state_dict"].items():
        assert name.endswith("num_batches_tracked") or tensor.equal(skipped["state_dict"][name])
    for name in ("decode_head.bottleneck.bn.running_mean", "decode_head.conv_seg.weight"):
        assert after["state_dict"][name].isfinite().all()
        assert not after["state_dict"][name].equal(before["state_dict"][name])


@pytest.mark.parametrize("what", ["loss", "gradient"])
def test_bad_steps_stop_the_run_once_they_persist(classifier, tmp_path, capsys, monkeypatch, what):
    monkeypatch.setattr(divergence, "_MOST_BAD_STEPS", 3)
    monkeypatch.setattr(divergence, "_WINDOW", 4)
    hook = {"type": "Overflow", "steps": [0, 1, 6, 8, 9], "what": what}
    text = f"{FLOAT16}custom_hooks = [{json.dumps(hook)}]"
    config = derive_config(tmp_path / "c.py", classifier.config, text)
    message = refusal(capsys, "train", config, "--work-dir", tmp_path, "--no-validate")
    assert "3 of the last 4 steps, so training stopped at step 10" in message
    assert f"--resume goes on from {tmp_path / 'epoch_1.pth'}" in message
    assert "optim_wrapper.dtype=bfloat16" in message and "load_from" not in message


@pytest.mark.parametrize(
    ("advice", "dtype"),
    [
        ("optim_wrapper.dtype=bfloat16", torch.bfloat16),
        ("optim_wrapper.type=OptimWrapper", torch.float32),
        ("optim_wrapper.clip_grad.max_norm=0.5", torch.float16),
    ],
)
def test_each_advice_resumes_a_float16_run(classifier, tmp_path, dtypes, advice, dtype):
    config = derive_config(tmp_path / "c.py", classifier.config, FLOAT16)
    command = ("train", config, "--work-dir", tmp_path, "--no-validate", "--max-steps")
    run(*command, 1)
    dtypes.clear()
    run(*command, 2, "--resume", "--cfg-options", advice)
    assert dtypes == {dtype}
    assert open_checkpoint(tmp_path / "iter_2.pth")["optimizer"]["state"][0]["step"] == 2
