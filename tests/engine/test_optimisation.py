import json

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmfractal.apis import load_config, train

from ..commands import derive_config, open_checkpoint, refusal, run

# Mixup and drop path draw by batch, so they would differ between two ways of cutting one batch.
# SGD's update is proportional to the gradient, where Adam's would hide a wrong scale.
PLAIN_SGD = """
model = dict(train_cfg=None, backbone=dict(drop_path_rate=0.0))
optim_wrapper = dict(
    _delete_=True, type="OptimWrapper", optimizer=dict(type="SGD", lr=0.05, momentum=0.9)
)
"""


@HOOKS.register_module(force=True)
class Poison(Hook):
    """Makes the loss, or only one gradient, non-finite at one step."""

    def __init__(self, step, what="loss", rank=0):
        self.step, self.what, self.rank = step, what, rank

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if (runner.iter, runner.rank) != (self.step, self.rank):
            return
        layer = runner.bare_model.head.fc
        if self.what == "loss":
            self.handle = layer.register_forward_hook(lambda _, __, logits: logits * torch.nan)
        else:
            self.handle = layer.bias.register_hook(lambda gradient: gradient + torch.inf)

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        if hasattr(self, "handle"):
            self.handle.remove()


def test_accumulated_batches_equal_one_large_batch(classifier, tmp_path):
    config = derive_config(tmp_path / "sgd.py", classifier.config, PLAIN_SGD)
    common = ("train", config, "--auto-scale-lr", "--no-validate", "--work-dir")
    run(*common, tmp_path / "large", "--cfg-options", "train_dataloader.batch_size=8")
    run(*common, tmp_path / "small", "--accumulate", 2)
    large, small = (open_checkpoint(tmp_path / run / "epoch_2.pth") for run in ("large", "small"))
    assert small["meta"]["iter"] == small["ema_state_dict"]["steps"] == 6
    assert small["optimizer"]["param_groups"][0]["initial_lr"] == pytest.approx(0.1)
    assert small["param_schedulers"] == large["param_schedulers"]
    for key in ("state_dict", "ema_state_dict"):
        torch.testing.assert_close(small[key], large[key])


def test_a_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(classifier, tmp_path, capsys):
    text = "custom_hooks = [dict(type='Poison', step=8)]"
    config = derive_config(tmp_path / "c.py", classifier.config, text)
    message = refusal(capsys, "train", config, "--work-dir", tmp_path)
    assert "The loss is nan at step 9" in message
    assert (tmp_path / "last_checkpoint").read_text().endswith("epoch_1.pth")
    weights = open_checkpoint(tmp_path / "epoch_1.pth")["state_dict"]
    assert all(tensor.isfinite().all() for tensor in weights.values())


def test_non_finite_weights_are_never_saved(classifier, tmp_path, capsys):
    text = "custom_hooks = [dict(type='Poison', step=5, what='gradient')]"
    config = derive_config(tmp_path / "c.py", classifier.config, text)
    assert "no longer finite" in refusal(capsys, "train", config, "--work-dir", tmp_path)
    assert not list(tmp_path.glob("*.pth"))


def test_a_step_that_the_loss_scaler_skips_does_not_stop_the_run(classifier, tmp_path):
    text = """
optim_wrapper = dict(type="AmpOptimWrapper", dtype="float16", loss_scale=dict(init_scale=8.0))
custom_hooks = [dict(type="Poison", step=1, what="gradient")]
"""
    config = derive_config(tmp_path / "c.py", classifier.config, text)
    run("train", config, "--work-dir", tmp_path, "--max-steps", 3, "--no-validate")
    optimiser = open_checkpoint(tmp_path / "iter_3.pth")["optimizer"]
    assert optimiser["loss_scaler"]["scale"] == 4.0
    assert optimiser["state"][0]["step"] == 2


def test_amp_trains_and_tests_in_bfloat16_on_a_cpu(task, tmp_path, monkeypatch):
    from mmfractal.nn import FractalMixer

    dtypes, forward = set(), FractalMixer.forward

    def recording(self, tokens):
        output = forward(self, tokens)
        dtypes.add((self.training, output.dtype))
        return output

    monkeypatch.setattr(FractalMixer, "forward", recording)
    run("train", task.config, "--work-dir", tmp_path, "--amp", "--max-steps", 2, "--no-validate")
    run("test", task.config, tmp_path / "iter_2.pth", "--work-dir", tmp_path, "--amp")
    assert dtypes == {(True, torch.bfloat16), (False, torch.bfloat16)}


@pytest.mark.skipif(torch.cuda.is_available(), reason="the runner would take the GPU")
@pytest.mark.parametrize("is_fast", [False, True])
def test_slow_mixed_precision_warns_with_a_remedy_that_works(
    classifier, tmp_path, monkeypatch, recwarn, is_fast
):
    monkeypatch.setattr("mmfractal.utils.devices._has_bfloat16", lambda: is_fast)

    def warns(*arguments):
        recwarn.clear()
        run(*arguments)
        return any("slower than float32" in str(warning.message) for warning in recwarn)

    config = derive_config(
        tmp_path / "amp.py", classifier.config, "optim_wrapper = dict(type='AmpOptimWrapper')"
    )
    step = ("train", config, "--max-steps", 1, "--no-validate", "--work-dir")
    assert warns(*step, tmp_path / "a") != is_fast
    assert not warns(*step, tmp_path / "b", "--cfg-options", "optim_wrapper.type=OptimWrapper")
    test = ("test", config, classifier.checkpoint, "--work-dir", tmp_path)
    sweep = ("sweep", classifier.checkpoint, "--data-root", classifier.data, "--sizes", 32)
    for command in (test, (*sweep, "--out", tmp_path / "sweep")):
        assert warns(*command, "--amp") != is_fast
        assert not warns(*command)


def test_a_run_shorter_than_its_warm_up_gets_a_shorter_one(classifier, tmp_path, capsys):
    options = {
        "param_scheduler.0.end": 20,
        "param_scheduler.1.begin": 20,
        "work_dir": str(tmp_path),
    }
    config = load_config(classifier.config, options=options | {"train_cfg.max_epochs": 5})
    runner = train(config, max_steps=3, validate=False)
    assert "does not fit a run of 5" in capsys.readouterr().out
    assert runner.optim_wrapper.get_lr()["lr"][0] == pytest.approx(1e-3)


def test_compile_trains_the_backbone_to_the_same_weights(classifier, tmp_path, monkeypatch):
    graphs, compile_ = [], torch.compile

    def traced_only(function):
        return compile_(function, backend=lambda graph, _: graphs.append(graph) or graph)

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", traced_only)
    command = ("train", classifier.config, "--max-steps", 2, "--no-validate", "--work-dir")
    run(*command, tmp_path / "eager")
    run(*command, tmp_path / "compiled", "--compile")
    assert len(graphs) == 1
    eager, compiled = (open_checkpoint(tmp_path / n / "iter_2.pth") for n in ("eager", "compiled"))
    torch.testing.assert_close(compiled["state_dict"], eager["state_dict"])


def test_a_bfloat16_run_tracks_float32(classifier, tmp_path):
    options = ("--cfg-options", "default_hooks.logger.interval=1", "log_processor.window_size=1")
    run("train", classifier.config, *options, "--no-validate", "--work-dir", tmp_path / "a")
    run(
        "train", classifier.config, *options, "--no-validate", "--work-dir", tmp_path / "b", "--amp"
    )
    logs = (next(tmp_path.glob(f"{name}/*/vis_data/scalars.json")).read_text() for name in "ab")
    full, mixed = ([json.loads(line)["loss"] for line in log.splitlines()] for log in logs)
    assert len(full) == 12
    assert full != mixed == pytest.approx(full, rel=0.02)
