"""Running a command in two gloo processes, without the imports that torchrun's would repeat."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from tests.gpu.ports import free_port

from .commands import ROOT

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["mmfractal.apis", "mmdet.models", "mmpretrain.models", "mmseg.models", __name__]
)


def _rank(arguments, variables, log):
    from mmfractal.cli import main

    os.environ.update(variables)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.exit(main(arguments))


def variables_of(launcher, rank):
    """What ``launcher`` sets for one of two processes on a node."""
    ranks, sizes = {
        "torchrun": (("RANK", "LOCAL_RANK"), ("WORLD_SIZE",)),
        "srun": (("SLURM_PROCID", "SLURM_LOCALID"), ("SLURM_NTASKS", "SLURM_STEP_NUM_TASKS")),
        "mpirun": (
            ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
            ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        ),
    }[launcher]
    return dict.fromkeys(ranks, str(rank)) | dict.fromkeys(sizes, "2")


def run_on_two_ranks(*arguments, status=0, launcher="torchrun"):
    """Returns what both printed. ``<rank>`` in an argument stands for each one's own."""
    arguments = [str(argument) for argument in arguments]
    cluster = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    server = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, server):
        logs, ranks = {rank: Path(folder, rank) for rank in "01"}, []
        try:
            for rank, log in logs.items():
                variables = cluster | variables_of(launcher, rank)
                own = [argument.replace("<rank>", rank) for argument in arguments]
                ranks.append(_CONTEXT.Process(target=_rank, args=(own, variables, log)))
                ranks[-1].start()
            for process in ranks:
                process.join(300)
            statuses = [process.exitcode for process in ranks]
        finally:
            for process in ranks:
                process.kill()
        output = "".join(log.read_text() for log in logs.values())
    assert statuses == [status, status], output[-4000:]
    return output
