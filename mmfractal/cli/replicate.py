"""``replicate``."""

import argparse
from pathlib import Path
from typing import Any

from .arguments import add_command, positive_integer


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "replicate",
        "test the paper's ablations on two made-up tasks, in one to two hours on two cores",
        "--out work_dirs/replication",
        "--tasks nearest-dot --rows raster hilbert --seeds 1",
    )
    add = parser.add_argument
    text = "runs that it already holds are not repeated"
    add("--out", type=Path, default=Path("work_dirs/replication"), metavar="DIR", help=text)
    add("--tasks", nargs="+", metavar="TASK", help="nearest-dot or dot-direction (default: both)")
    add("--rows", nargs="+", metavar="ROW", help="such as raster or full (default: all twelve)")
    add("--seeds", type=positive_integer, default=5, metavar="N", help="default: 5")
    text = "runs at a time, of one thread each (default: 2)"
    add("--jobs", type=positive_integer, default=2, metavar="N", help=text)
    parser.set_defaults(run=_replicate)


def _replicate(args: argparse.Namespace) -> None:
    from mmfractal.analysis.replication import replicate
    from mmfractal.analysis.replication_report import format_tables

    numbers = replicate(
        args.out, tasks=args.tasks, rows=args.rows, seeds=args.seeds, jobs=args.jobs
    )
    print(f"{format_tables(numbers)}\n\nWrote replication.json and replication.png to {args.out}.")
