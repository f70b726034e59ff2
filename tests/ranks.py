"""Running a command in two gloo processes, without the imports that torchrun's would repeat."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from gpucheck.ports import free_port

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


def run_on_two_ranks(*arguments, status=0):
    """Returns what both printed."""
    arguments = [str(argument) for argument in arguments]
    arguments += ["--launcher", "pytorch"] if arguments[0] in ("train", "test") else []
    cluster = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    server = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, server):
        logs, ranks = {rank: Path(folder, rank) for rank in "01"}, []
        try:
            for rank, log in logs.items():
                variables = cluster | {"RANK": rank, "LOCAL_RANK": rank}
                ranks.append(_CONTEXT.Process(target=_rank, args=(arguments, variables, log)))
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
