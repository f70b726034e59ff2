"""MMEngine's distributed set-up assumes a GPU and a shared disk. This covers the rest."""

import os
from datetime import timedelta
from typing import Any

import torch.distributed
from mmengine.dist import init_dist
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import nn

from mmfractal.utils.launchers import export_torchrun_variables

#: NCCL's own 10 minutes can pass while the first rank scores a large data set.
TIMEOUT_SECONDS = 1800


def join_group(
    launcher: str,
    on_gpu: bool,
    *,
    backend: str = "nccl",
    timeout: int = TIMEOUT_SECONDS,
    port: int | None = None,
    **options: Any,
) -> None:
    """Takes the keys of ``env_cfg.dist_cfg``. MMEngine's runner keeps a group that exists.

    Its own ``init_dist`` needs a GPU, and under mpi sets no ``LOCAL_RANK`` for its model wrapper.
    """
    if port is not None and launcher == "slurm":
        os.environ["MASTER_PORT"] = str(port)
    export_torchrun_variables(launcher, torch.cuda.device_count() if on_gpu else 0)
    if not on_gpu:
        torch.distributed.init_process_group("gloo", timeout=timedelta(seconds=timeout))
    elif "init_backend" in options:  # another library makes the group
        init_dist("pytorch", backend, timeout=timeout, **options)
    else:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group(backend, timeout=timedelta(seconds=timeout), **options)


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
