"""Running a command as one of the processes that torchrun, srun or mpirun started."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmfractal.errors import listing
from mmfractal.utils.launchers import detect_launcher, launcher_rank


class _NamedLauncher(argparse.Action):
    """Tells an explicit ``--launcher none`` from the default."""

    def __call__(self, parser: Any, namespace: Any, name: Any, flag: str | None = None) -> None:
        namespace.launcher = namespace.named_launcher = name


def add_launcher(parser: argparse.ArgumentParser) -> None:
    parser.add_argument_group("under torchrun, srun or mpirun").add_argument(
        "--launcher",
        action=_NamedLauncher,
        choices=("none", "pytorch", "slurm", "mpi"),
        default="none",
        help="found from the environment if left out; none runs this process on its own",
    )


def chosen_launcher(args: argparse.Namespace) -> str:
    return getattr(args, "named_launcher", None) or detect_launcher()


def is_left_to_first_rank(args: argparse.Namespace) -> bool:
    """A command that does not set ``on_every_rank`` would write its files once for each rank."""
    launcher = chosen_launcher(args)
    if getattr(args, "on_every_rank", False) or _may_be_unrelated(args, launcher):
        return False
    if not (rank := launcher_rank(launcher)):
        return False
    print(
        f"Rank {rank} does nothing: this command cannot share its work, so only rank 0 runs it. "
        f"If each rank has inputs and outputs of its own, pass --launcher none.",
        file=sys.stderr,
    )
    return True


@contextmanager
def process_group(args: argparse.Namespace, on_gpu: bool, **dist_cfg: Any) -> Iterator[str]:
    """Yields the launcher. Unless that is ``none``, this process is then in its job's group."""
    from mmfractal.engine.distributed import join_group
    from mmfractal.utils.driver import refuse_unusable_gpu

    if not args.device:
        refuse_unusable_gpu()
    launcher = chosen_launcher(args)
    if launcher != "none":
        join_group(launcher, on_gpu, **dist_cfg)
        if _may_be_unrelated(args, launcher) and not _is_one_command(args, launcher):
            leave_process_group()
            launcher = "none"
    yield launcher
    if launcher != "none":
        leave_process_group()


def _may_be_unrelated(args: argparse.Namespace, launcher: str) -> bool:
    """Scripts also use srun and mpirun to start tasks that each have their own inputs."""
    return launcher in ("slurm", "mpi") and not hasattr(args, "named_launcher")


def _is_one_command(args: argparse.Namespace, launcher: str) -> bool:
    from mmengine.dist import all_gather_object

    mine = {name: repr(value) for name, value in vars(args).items() if not callable(value)}
    ranks = all_gather_object(mine)
    if differing := [name for name in mine if any(r.get(name) != mine[name] for r in ranks)]:
        print(
            f"The tasks of this job were given different arguments ({listing(differing)}), so each "
            f"runs on its own. --launcher {launcher} joins them.",
            file=sys.stderr,
        )
    return not differing


def leave_process_group() -> None:
    """Together, since a rank that leaves straight after a collective can hang."""
    import torch.distributed

    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
