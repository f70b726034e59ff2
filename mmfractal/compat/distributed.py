"""MMEngine's distributed set-up assumes a GPU and a shared disk. This covers the rest."""

import os
import subprocess
from datetime import timedelta
from typing import Any

import torch.distributed
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import nn

from mmfractal.errors import UserError

#: NCCL's own 10 minutes can pass while the first rank scores a large data set.
TIMEOUT_SECONDS = 1800
_LAUNCH_VARIABLES = {"pytorch": "RANK", "slurm": "SLURM_PROCID", "mpi": "OMPI_COMM_WORLD_RANK"}


def check_launcher(launcher: str) -> None:
    variable = _LAUNCH_VARIABLES.get(launcher)
    if variable and variable not in os.environ:
        raise UserError(
            f"--launcher {launcher} was given, but {variable} is not set. Start the run with "
            f"tools/dist_train.sh or tools/slurm_train.sh, or leave --launcher out."
        )


def init_gloo(launcher: str, timeout: int = TIMEOUT_SECONDS) -> None:
    """``init_dist`` calls ``torch.cuda.set_device``; the runner skips it once a group exists."""
    if launcher == "slurm":
        if "MASTER_ADDR" not in os.environ:
            command = ["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]]
            os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
        os.environ.setdefault("MASTER_PORT", "29500")
        os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
    elif launcher == "mpi":
        raise UserError("The mpi launcher needs GPUs. On CPUs, use tools/dist_train.sh.")
    torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=timeout))


def wrap_for_gloo(model: nn.Module, find_unused_parameters: bool) -> nn.Module:
    """MMEngine always passes ``device_ids``, and SyncBN has no CPU implementation."""
    return MMDistributedDataParallel(
        module=revert_sync_batchnorm(model),
        broadcast_buffers=False,
        find_unused_parameters=find_unused_parameters,
    )


def gather_without_shared_disk(evaluator: Any) -> None:
    """By default, ranks exchange their results through files in the working directory."""
    for metric in evaluator.metrics:
        if metric.collect_dir is None:
            metric.collect_device = "gpu"  # means: through the process group, gloo included
