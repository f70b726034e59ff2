import json

import pytest
import torch

from tests.gpu.ports import free_port

from ..commands import (
    assert_same_training_state,
    derive_config,
    finish,
    launch,
    open_checkpoint,
    refusal,
    run,
    start,
)
from ..ranks import run_on_two_ranks
from .test_optimisation import PLAIN_SGD


def metrics_of(command, *arguments, out):
    command(*arguments, "--work-dir", out.parent, "--out", out)
    return {k: v for k, v in json.loads(out.read_text()).items() if "time" not in k}


@pytest.mark.slow
def test_two_nodes_have_the_gradients_of_one_process_on_the_joined_batch(classifier, tmp_path):
    # SGD's momentum is a sum of the gradients. The head skips one of the backbone's outputs.
    text = PLAIN_SGD + "model['backbone'].update(with_cp=True, frozen_stages=0, out_indices=(1, 2))"
    text += "\nmodel['head'] = dict(in_channels=32)"
    config = derive_config(tmp_path / "sgd.py", classifier.config, text)
    common = ("--max-steps", 2, "--work-dir")
    run(
        "train", config, *common, tmp_path / "one", "--cfg-options", "train_dataloader.batch_size=8"
    )
    cluster = {"NNODES": 2, "MASTER_ADDR": "127.0.0.1", "PORT": free_port()}
    nodes = [
        start("dist_train.sh", config, 1, *common, tmp_path / "two", NODE_RANK=rank, **cluster)
        for rank in (0, 1)
    ]
    first, _ = map(finish, nodes)
    assert "2 x cpu" in first
    one, two = (open_checkpoint(tmp_path / name / "iter_2.pth") for name in ("one", "two"))
    assert two["optimizer"]["state"][max(two["optimizer"]["state"])]["momentum_buffer"].any()
    torch.testing.assert_close(two["optimizer"]["state"], one["optimizer"]["state"])


def test_two_processes_score_a_set_of_odd_size_as_one_does(task, tmp_path):
    arguments = (task.config, task.checkpoint)
    one = metrics_of(run, "test", *arguments, out=tmp_path / "one.json")
    two = metrics_of(run_on_two_ranks, "test", *arguments, out=tmp_path / "two.json")
    assert len(one) > 0
    assert two == one
    for name in ("classes.csv", "confusion.csv", "worst.csv"):
        first, second = (path.read_bytes() for path in tmp_path.glob(f"*/{name}"))
        assert first == second


@pytest.mark.slow
def test_the_test_script_launches_its_processes(classifier, tmp_path):
    arguments = (classifier.config, classifier.checkpoint)
    launched = metrics_of(launch, "dist_test.sh", *arguments, 1, out=tmp_path / "launched.json")
    assert launched == metrics_of(run, "test", *arguments, out=tmp_path / "plain.json")


@pytest.mark.parametrize("name", ["detector", "segmentor"])
def test_dense_tasks_train_and_resume_with_two_processes(request, tmp_path, name):
    command = ("train", request.getfixturevalue(name).config, "--cfg-options")
    command += ("model.backbone.with_cp=True", "--work-dir")
    run_on_two_ranks(*command, tmp_path / "whole")
    run_on_two_ranks(*command, tmp_path / "resumed", "--resume", tmp_path / "whole/iter_2.pth")
    assert_same_training_state(tmp_path / "whole/iter_4.pth", tmp_path / "resumed/iter_4.pth")


def test_a_non_finite_loss_on_one_rank_stops_both(classifier, tmp_path):
    text = """
custom_imports = dict(imports=["mmfractal.models", "tests.engine.test_optimisation"])
custom_hooks = [dict(type="Poison", step=4, rank=1)]
"""
    config = derive_config(tmp_path / "c.py", classifier.config, text)
    output = run_on_two_ranks("train", config, "--work-dir", tmp_path, status=1)
    assert output.count("error: The loss is nan at step 5") == 2
    assert open_checkpoint(tmp_path / "epoch_1.pth")["meta"]["iter"] == 3


FAKE_SRUN = """#!/usr/bin/env bash
while [[ $1 == --* ]]; do echo "srun option: $1"; shift; done
SLURM_PROCID=0 SLURM_NTASKS=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=$PORT exec "$@"
"""


def test_the_slurm_script_trains_and_keeps_arguments_whole(classifier, tmp_path, monkeypatch):
    (tmp_path / "srun").write_text(FAKE_SRUN)
    (tmp_path / "srun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    work_dir = tmp_path / "my run; $x"
    arguments = ("gpu", "a job", classifier.config, work_dir, "--max-steps", 1)
    output = launch("slurm_train.sh", *arguments, GPUS=16)
    for option in ("--job-name=a job", "--ntasks=16", "--ntasks-per-node=8", "--gres=gpu:8"):
        assert f"srun option: {option}\n" in output
    assert (work_dir / "iter_1.pth").is_file()


def test_several_nodes_need_their_rank_and_address(classifier):
    output = finish(start("dist_train.sh", classifier.config, 2, NNODES=2), succeeds=False)
    assert "NODE_RANK and MASTER_ADDR" in output


def test_a_launcher_without_its_environment_is_refused(classifier, tmp_path, capsys):
    command = ("train", classifier.config, "--work-dir", tmp_path, "--launcher", "pytorch")
    assert "RANK is not set" in refusal(capsys, *command)
