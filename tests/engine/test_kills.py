"""Runs that are really killed. Each is a fork of this process, which has done the imports."""

import json
import multiprocessing
import os
import random
import signal
import sys

import pytest
import torch

from ..commands import assert_same_training_state, derive_config, open_checkpoint, refusal, run

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA does not survive a fork")
FORK = multiprocessing.get_context("fork")


def start_run(arguments, on_file_event=None):
    """``on_file_event(kind, path)`` is called before a file is opened, renamed or removed."""

    def audit(event, details):
        if event in ("open", "os.rename", "os.remove", "os.mkdir"):
            on_file_event(event, str(details[event == "os.rename"]))

    def main():
        torch.set_num_threads(1)  # OpenMP's threads are not forked
        if on_file_event:
            sys.addaudithook(audit)
        run(*arguments)

    process = FORK.Process(target=main)
    process.start()
    return process


def status_of(arguments, on_file_event=None):
    process = start_run(arguments, on_file_event)
    process.join(300)
    process.kill()
    return process.exitcode


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def scores_of(work_dir):
    logs = sorted(work_dir.glob("*/vis_data/scalars.json"))
    records = [json.loads(line) for log in logs for line in log.read_text().splitlines()]
    return {r["step"]: r["accuracy/top1"] for r in records if "accuracy/top1" in r}


def assert_same_outcome(expected, found, last):
    assert_same_training_state(expected / last, found / last)
    assert scores_of(found) == scores_of(expected)
    [best] = expected.glob("best_*")
    assert [path.name for path in found.glob("best_*")] == [best.name]
    first, second = open_checkpoint(best), open_checkpoint(found / best.name)
    assert first["meta"]["best"] == second["meta"]["best"]
    torch.testing.assert_close(first["state_dict"], second["state_dict"], rtol=0, atol=0)


def test_a_kill_between_a_save_and_its_validation_loses_nothing(classifier, tmp_path):
    def die_in_validation(_, path):
        if path.startswith(str(classifier.data / "val")) and (tmp_path / "epoch_1.pth").exists():
            die()

    command = ("train", classifier.config, "--work-dir", tmp_path)
    assert status_of(command, die_in_validation) == -signal.SIGKILL
    assert not scores_of(tmp_path)
    run(*command, "--resume")
    assert list(scores_of(tmp_path)) == [1, 2]
    assert_same_outcome(classifier.work_dir, tmp_path, "epoch_2.pth")


def test_a_kill_in_the_validation_at_max_steps_loses_nothing(classifier, tmp_path, capsys):
    def die_in_validation(_, path):
        if path.startswith(str(classifier.data / "val")) and (tmp_path / "iter_2.pth").exists():
            die()

    command = ("train", classifier.config, "--work-dir", tmp_path, "--resume", "--max-steps")
    assert status_of((*command, 2), die_in_validation) == -signal.SIGKILL
    assert not list(tmp_path.glob("best_*"))
    run(*command, 2)
    [best] = tmp_path.glob("best_*")
    saved = open_checkpoint(tmp_path / "iter_2.pth")["state_dict"]
    torch.testing.assert_close(open_checkpoint(best)["state_dict"], saved, rtol=0, atol=0)
    assert "Raise --max-steps" in refusal(capsys, *command, 1)


def test_a_folder_is_locked_until_its_run_is_killed(classifier, tmp_path, capsys):
    receiver, sender = FORK.Pipe(duplex=False)

    def pause(_, path):
        if "best_" in path:
            sender.send([worker.pid for worker in multiprocessing.active_children()])
            signal.pause()

    command = ("train", classifier.config, "--work-dir", tmp_path)
    options = ("train_dataloader.num_workers=1", "train_dataloader.persistent_workers=True")
    first, workers = start_run((*command, "--cfg-options", *options), pause), []
    try:
        assert receiver.poll(120)
        [worker] = workers = receiver.recv()
        before = sorted(tmp_path.rglob("*"))
        assert "in use by another run" in refusal(capsys, *command)
        assert sorted(tmp_path.rglob("*")) == before
        os.kill(worker, signal.SIGSTOP)  # so that it outlives its parent
        first.kill()
        first.join()
        run(*command, "--resume", "--max-steps", 7, "--no-validate")
    finally:
        first.kill()
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
    assert open_checkpoint(tmp_path / "iter_7.pth")["meta"]["iter"] == 7


# Some steps that are validated have no checkpoint.
BY_STEPS = """
train_cfg = dict(_delete_=True, by_epoch=False, max_iters=12, val_interval=2)
train_dataloader = dict(sampler=dict(type="InfiniteSampler"))
param_scheduler = [dict(type="LinearLR", by_epoch=False, start_factor=0.1, end=6)]
default_hooks = dict(
    checkpoint=dict(by_epoch=False, interval=4), logger=dict(log_metric_by_epoch=False)
)
log_processor = dict(by_epoch=False)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "last"),
    [("train_cfg = dict(max_epochs=3)", "epoch_3.pth"), (BY_STEPS, "iter_12.pth")],
    ids=["epochs", "steps"],
)
def test_each_of_20_random_kills_resumes_to_the_unbroken_run(classifier, tmp_path, text, last):
    config = derive_config(tmp_path / "short.py", classifier.config, text)

    def attempt(name, on_moment):
        """A moment is each use of an image, or of a file in the work directory."""
        places, moments = (str(tmp_path / name), str(classifier.data)), iter(range(10**6))

        def on_file_event(kind, path):
            if path.startswith(places):
                on_moment(next(moments), kind in ("os.rename", "os.remove"))

        return status_of(("train", config, "--work-dir", tmp_path / name), on_file_event)

    seen = FORK.SimpleQueue()
    assert attempt("unbroken", lambda *moment: seen.put(moment[1])) == 0
    is_in_a_save = []
    while not seen.empty():
        is_in_a_save.append(seen.get())
    # Half of the kills fall where files change, which is a small share of all moments.
    choose = random.Random(0).sample
    kills = [
        moment
        for wanted in (False, True)
        for moment in choose([n for n, kind in enumerate(is_in_a_save) if kind == wanted], 10)
    ]
    for kill in kills:
        folder = tmp_path / f"killed_at_{kill}"
        status = attempt(folder.name, lambda moment, _, kill=kill: moment == kill and die())
        assert status == -signal.SIGKILL
        assert status_of(("train", config, "--work-dir", folder, "--resume")) == 0
        assert_same_outcome(tmp_path / "unbroken", folder, last)
        assert not list(folder.glob(".*partial"))
