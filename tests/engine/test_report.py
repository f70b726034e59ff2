"""What a run says on the console, and what only in its log."""

import logging
import re
import shlex

import pytest
from mmengine.hooks import Hook
from mmengine.logging import print_log
from mmengine.registry import HOOKS

from mmfractal.apis import load_config, train
from mmfractal.engine import report_hook, trial
from mmfractal.engine.scores_hook import SCORES
from mmfractal.utils.reporting import read_json_object

from ..commands import assert_same_training_state, run
from ..ranks import run_on_two_ranks


def log_in(work_dir):
    return "".join(path.read_text() for path in work_dir.glob("*/*.log"))


def test_the_toolboxes_speak_only_in_the_log(detector, tmp_path, capsys):
    run("train", detector.config, "--work-dir", tmp_path, "--max-steps", 1)
    console, log = capsys.readouterr().out, log_in(tmp_path)
    for inner in ("Hooks will be", "SyncBN", "Optimiser:", "Average Precision", "Iter(val)"):
        assert inner in log
        assert inner not in console
    before, _, after = console.partition("Training takes 1 step of ")
    assert "samples for train" in before
    assert "starts from random weights" in before
    assert "coco/bbox_mAP " in after


def test_no_warning_is_about_the_loops_that_ours_replace(segmentor, tmp_path, capsys):
    command = ("train", segmentor.config, "--work-dir", tmp_path, "--accumulate", 2)
    run(*command, "--max-steps", 1, "--no-validate")
    capsys.readouterr()
    run(*command, "--max-steps", 2, "--resume")
    console = capsys.readouterr().out
    for untrue in ("Advance dataloader", "gradient of some iterations is lost"):
        assert untrue in log_in(tmp_path)
        assert untrue not in console


def test_warnings_and_the_users_own_words_stay(classifier, tmp_path, capsys):
    class Talking(Hook):
        def before_train(self, runner):
            print("printed")
            print_log("logged", "current")
            toolbox = {"__name__": "mmdet.any", "log": runner.logger.log}
            exec(f"log({logging.WARNING}, 'beware'); log({logging.INFO}, 'chatter')", toolbox)

    config = load_config(classifier.config, options={"work_dir": str(tmp_path)})
    config.custom_hooks = [{"type": "Talking"}]
    HOOKS.register_module(module=Talking, force=True)
    train(config, max_steps=1, validate=False)
    lines = set(capsys.readouterr().out.splitlines())
    assert {"printed", "logged", "warning: beware"} <= lines
    assert "chatter" not in lines


def test_the_debug_level_shows_all(classifier, tmp_path, capsys):
    options = ("--work-dir", tmp_path, "--cfg-options", "log_level=DEBUG")
    run("test", classifier.config, classifier.checkpoint, *options)
    assert "Hooks will be" in capsys.readouterr().out


def test_the_last_lines_can_be_pasted(classifier, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    work_dir = tmp_path / "Ann's $run"
    run("train", classifier.config, "--work-dir", work_dir, "--max-steps", 9)
    told, _, commands = capsys.readouterr().out.partition("Next, you can run:\n")
    assert "The checkpoint is Ann's $run/iter_9.pth, from which --resume" in told
    resume, test, predict = (shlex.split(line)[1:] for line in commands.splitlines())
    [scores] = read_json_object(next(work_dir.glob(f"*/{SCORES}"))).popitem()[1].values()
    assert f"step 9, on 9 samples: accuracy/top1 {scores['accuracy/top1']:.4g}" in told
    run(*test)
    tested = capsys.readouterr().out
    assert "Using Ann's $run/iter_9.pth" in tested
    assert f"Test on 9 samples: accuracy/top1 {scores['accuracy/top1']:.4g}" in tested
    run(*predict)
    assert (tmp_path / "results/predictions.json").is_file()
    run(*resume)
    assert "--resume" not in capsys.readouterr().out
    assert_same_training_state(work_dir / "epoch_2.pth", classifier.checkpoint)


def test_a_trial_step_leaves_no_trace(task, tmp_path, monkeypatch, capsys):
    """The fixture's own run has a trial only if it is long, and this one only if it is short."""
    is_long = task.checkpoint.name == "epoch_2.pth"
    monkeypatch.setattr(report_hook, "_FEWEST_STEPS_TIMED", 99 if is_long else 1)
    run("train", task.config, "--work-dir", tmp_path)
    assert ("samples: about" in capsys.readouterr().out) != is_long
    assert ("samples: about" in log_in(task.work_dir)) == is_long
    assert_same_training_state(tmp_path / task.checkpoint.name, task.checkpoint)


@pytest.mark.slow
def test_a_trial_step_leaves_no_trace_on_two_ranks(segmentor, tmp_path):
    for level in ("INFO", "WARNING"):
        options = ("--cfg-options", "train_cfg.max_iters=10", f"log_level={level}")
        run_on_two_ranks("train", segmentor.config, "--work-dir", tmp_path / level, *options)
    assert "samples: about" in log_in(tmp_path / "INFO")
    assert_same_training_state(tmp_path / "INFO/iter_10.pth", tmp_path / "WARNING/iter_10.pth")


def test_the_estimate_counts_the_batches_of_the_steps_that_are_left(
    classifier, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(report_hook, "seconds_per_batch", lambda runner, batch: 3600)
    monkeypatch.setattr(report_hook, "_FEWEST_STEPS_TIMED", 1)
    monkeypatch.setattr(report_hook, "_SHORTEST_SILENCE", 0)
    monkeypatch.setattr(report_hook, "_LONGEST_SILENCE", 0)
    command = ("train", classifier.config, "--work-dir", tmp_path, "--accumulate", 2)
    run(*command, "--max-steps", 1, "--no-validate")
    run(*command, "--max-steps", 4, "--no-validate", "--resume")
    console = capsys.readouterr().out
    assert "3 steps of 8 samples, in 2 batches a process: about 6 hours.\n" in console
    assert re.search(r"Step 3 of \d, epoch 1: loss [\d.]+, about .* left", console)


def test_a_trial_that_fails_stops_no_run(classifier, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(report_hook, "_FEWEST_STEPS_TIMED", 1)
    monkeypatch.setattr(trial, "build_optim_wrapper", None)
    run("train", classifier.config, "--work-dir", tmp_path, "--max-steps", 1)
    assert "Training takes 1 step of 4 samples.\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("seconds", "said"),
    [(0.2, "a second"), (80, "80 seconds"), (100, "2 minutes"), (1e6, "12 days")],
)
def test_a_duration_is_in_a_unit_that_suits_it(seconds, said):
    assert report_hook.duration(seconds) == said
