"""Commands under torchrun, srun and mpirun, of which only the variables are needed."""

import os
from datetime import timedelta
from unittest import mock

import pytest
import torch

from mmfractal.cli import main

from ..commands import refusal, run
from ..ranks import run_on_two_ranks, variables_of

LAUNCHERS = ["torchrun", "srun", "mpirun"]
ADDRESS = {"MASTER_ADDR": "127.0.0.1"}
SBATCH = {"SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NTASKS": "8"}


class JoinedError(Exception):
    """Ends a command at the moment when it would wait for the other ranks."""


@pytest.fixture(autouse=True)
def _restore_variables():
    with mock.patch.dict(os.environ):
        os.environ.pop("LOCAL_RANK", None)
        yield


@pytest.fixture
def join(monkeypatch):
    """Runs a command on made-up GPUs, and returns its device and its group's options."""

    def join(*arguments, gpus=2):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "set_device", set_device := mock.Mock())
        init = mock.Mock(side_effect=JoinedError)
        monkeypatch.setattr(torch.distributed, "init_process_group", init)
        with pytest.raises(JoinedError):
            main([str(argument) for argument in arguments])
        return set_device.call_args.args[0], init.call_args.kwargs

    return join


def train(task, folder, *more):
    return "train", task.config, "--work-dir", folder, "--max-steps", 1, "--no-validate", *more


@pytest.mark.parametrize(
    "launcher", ["torchrun", "srun", pytest.param("mpirun", marks=pytest.mark.slow)]
)
def test_the_processes_of_a_job_train_one_run(classifier, tmp_path, launcher):
    output = run_on_two_ranks(*train(classifier, tmp_path), launcher=launcher)
    assert output.count("2 x cpu") == 1 and "1 x cpu" not in output
    assert (tmp_path / "iter_1.pth").is_file()


def test_tasks_with_different_arguments_are_not_joined_unasked(classifier, tmp_path):
    output = run_on_two_ranks(*train(classifier, tmp_path / "<rank>"), launcher="srun")
    assert output.count("different arguments (work_dir)") == output.count("1 x cpu") == 2
    assert len(list(tmp_path.glob("*/iter_1.pth"))) == 2


@pytest.mark.parametrize("launcher", LAUNCHERS)
@pytest.mark.parametrize("command", ["test", "sweep", "robustness"])
def test_every_group_has_one_timeout(classifier, tmp_path, join, command, launcher):
    os.environ.update(variables_of(launcher, 1) | ADDRESS)
    if command == "test":
        arguments = (classifier.config, classifier.checkpoint, "--work-dir", tmp_path)
    else:
        arguments = (classifier.checkpoint, "--data-root", classifier.data, "--out", tmp_path)
    assert join(command, *arguments) == (1, {"timeout": timedelta(minutes=30)})
    assert [os.environ[name] for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")] == ["1", "2", "1"]


@pytest.mark.parametrize(("gpus", "local_rank"), [(2, 1), (1, 0)])
def test_mpi_gives_each_rank_its_gpu(classifier, tmp_path, join, gpus, local_rank):
    os.environ.update(variables_of("mpirun", 1) | ADDRESS)
    options = ("--launcher", "mpi", "--cfg-options", "env_cfg.dist_cfg.timeout=5")
    device, group = join(*train(classifier, tmp_path, *options), gpus=gpus)
    assert (device, os.environ["LOCAL_RANK"]) == (local_rank, str(local_rank))
    assert group["timeout"] == timedelta(seconds=5)


def test_srun_meets_on_the_first_node_of_its_step(classifier, tmp_path, join, capsys):
    nodes = {"SLURM_NODELIST": "node[1-4]", "SLURM_STEP_NODELIST": "node[3-4]"}
    os.environ.update(variables_of("srun", 1) | nodes | {"PATH": str(tmp_path)})
    command = train(classifier, tmp_path / "run")
    assert "set MASTER_ADDR to the first node of node[3-4]" in refusal(capsys, *command)
    (tmp_path / "scontrol").write_text('#!/bin/sh\n[ "$3" = "node[3-4]" ] && echo node3 node4\n')
    (tmp_path / "scontrol").chmod(0o755)
    join(*command)
    assert (os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]) == ("node3", "29500")


@pytest.mark.parametrize(
    ("variables", "flags"),
    [
        (SBATCH, ()),
        (SBATCH | {"SLURM_STEP_NUM_TASKS": "1"}, ()),
        (SBATCH | {"SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "1"}, ()),
        (variables_of("srun", 1) | {"RANK": "0", "WORLD_SIZE": "1"}, ()),
        (variables_of("torchrun", 1), ("--launcher", "none")),
    ],
    ids=["sbatch", "one task", "a shell", "torchrun of one under srun", "none"],
)
def test_a_process_on_its_own_is_a_plain_run(classifier, tmp_path, monkeypatch, variables, flags):
    os.environ.update(variables)
    monkeypatch.setattr(torch.distributed, "init_process_group", mock.Mock(side_effect=JoinedError))
    run(*train(classifier, tmp_path, *flags))
    assert (tmp_path / "iter_1.pth").is_file()


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
def test_a_script_may_give_each_task_its_own_images(classifier, tmp_path, launcher):
    os.environ.update(variables_of(launcher, 1))
    run("predict", classifier.checkpoint, next(classifier.data.rglob("*.png")), "--out", tmp_path)
    assert (tmp_path / "predictions.json").is_file()


def test_work_that_cannot_be_shared_is_left_to_rank_0(classifier, tmp_path, capsys):
    launcher = "torchrun"
    export = ("export", classifier.checkpoint, "--out")
    os.environ.update(variables_of(launcher, 1))
    run(*export, tmp_path / "shared/a.pth")
    run("analyze", "curves", "--out", tmp_path / "shared")
    assert capsys.readouterr().err.count("only rank 0") == 2 and not list(tmp_path.iterdir())
    run(*export, tmp_path / "own/a.pth", "--launcher", "none")
    os.environ.update(variables_of(launcher, 0))
    run(*export, tmp_path / "shared/a.pth")
    assert {path.parent.name for path in tmp_path.glob("*/a.pth")} == {"own", "shared"}
