"""What torchrun, srun and mpirun tell a process about its place in a job. Needs no PyTorch."""

import os
import subprocess
from typing import NamedTuple

from mmfractal.errors import UserError

DEFAULT_PORT = 29500


class _Variables(NamedTuple):
    rank: str
    world_size: str
    local_rank: str


# Innermost first: srun may start torchrun or mpirun's daemons, whose processes inherit its own.
_LAUNCHERS = {
    "pytorch": _Variables("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    "mpi": _Variables("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    # SLURM_NTASKS is also set in sbatch's script, which is a single process.
    "slurm": _Variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
}


def detect_launcher() -> str:
    """The launcher that started this process as one of several, or ``none``."""
    for name, variables in _LAUNCHERS.items():
        if variables.rank in os.environ and variables.world_size in os.environ:
            # `srun --pty` gives a shell to its first task alone.
            is_shell = name == "slurm" and "SLURM_PTY_PORT" in os.environ
            return "none" if is_shell or int(os.environ[variables.world_size]) == 1 else name
    return "none"


def check_launcher(launcher: str) -> None:
    if launcher in _LAUNCHERS and (variable := _LAUNCHERS[launcher].rank) not in os.environ:
        raise UserError(
            f"--launcher {launcher} was given, but {variable} is not set. Start the run with "
            f"tools/dist_train.sh or tools/slurm_train.sh, or leave --launcher out."
        )


def launcher_rank(launcher: str) -> int:
    check_launcher(launcher)
    return 0 if launcher == "none" else int(os.environ[_LAUNCHERS[launcher].rank])


def export_torchrun_variables(launcher: str, gpus: int = 0) -> None:
    """PyTorch and MMEngine read only torchrun's. ``gpus`` is how many this process sees."""
    rank, variables = launcher_rank(launcher), _LAUNCHERS[launcher]
    tasks = os.environ.get("SLURM_NTASKS") if launcher == "slurm" else None
    world_size = os.environ.get(variables.world_size, tasks)
    if world_size is None:
        raise _unset(variables.world_size, "the number of processes")
    local_rank = os.environ.get(variables.local_rank, str(rank % max(gpus, 1)))
    if gpus == 1 and launcher != "pytorch":  # as with `srun --gpus-per-task 1`
        local_rank = "0"
    if "MASTER_ADDR" not in os.environ:
        os.environ["MASTER_ADDR"] = _first_node(launcher, world_size)
    os.environ.setdefault("MASTER_PORT", str(DEFAULT_PORT))
    os.environ.update(RANK=str(rank), WORLD_SIZE=world_size, LOCAL_RANK=local_rank)


def _first_node(launcher: str, world_size: str) -> str:
    nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_NODELIST")
    if launcher == "slurm" and nodes:
        try:
            command = ["scontrol", "show", "hostname", nodes]
            return subprocess.check_output(command, text=True).split()[0]
        except (OSError, subprocess.CalledProcessError) as error:  # as in a container
            raise _unset("MASTER_ADDR", f"the first node of {nodes} ({error})") from error
    if launcher == "mpi" and os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") == world_size:
        return "127.0.0.1"
    raise _unset("MASTER_ADDR", "the first node's address")


def _unset(variable: str, meaning: str) -> UserError:
    return UserError(
        f"This process cannot join the others of its job: set {variable} to {meaning}. To run it "
        f"on its own, pass --launcher none."
    )
