"""``sweep``."""

import argparse
from pathlib import Path
from typing import Any

from .arguments import add_device, joined_processes, positive_integer, whole_number


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("sweep", help="classifiers' accuracy against resolution")
    parser.add_argument("models", nargs="+", metavar="CHECKPOINT", help="or timm:<name>")
    parser.add_argument(
        "--data",
        "--data-root",
        required=True,
        metavar="DIR",
        help="a folder of class folders, or one whose val is that",
    )
    parser.add_argument("--ann-file", metavar="FILE", help="a list of '<path> <label>' lines")
    parser.add_argument(
        "--sizes", nargs="+", type=positive_integer, help="default: the paper's, 224 to 1536"
    )
    parser.add_argument("--out", type=Path, default=Path("work_dirs/sweep"), metavar="DIR")
    parser.add_argument("--limit", type=positive_integer, metavar="N", help="score N images only")
    parser.add_argument(
        "--batch-size", type=positive_integer, default=32, help="at 224 pixels (default: 32)"
    )
    parser.add_argument("--workers", type=whole_number, default=2, help="processes that decode")
    parser.add_argument("--amp", action="store_true", help="use mixed precision")
    parser.add_argument("--config", help="build from this file, not from the checkpoint's config")
    add_device(parser)
    parser.set_defaults(run=_sweep)


def _sweep(args: argparse.Namespace) -> None:
    from mmengine.dist import is_main_process

    from mmfractal.apis.resolution_sweep import PAPER_SIZES, sweep
    from mmfractal.apis.sweep_report import format_table

    names = ("ann_file", "limit", "batch_size", "workers", "amp", "config")
    options = {name: getattr(args, name) for name in names}
    options["sizes"] = args.sizes or PAPER_SIZES
    with joined_processes(args) as device:
        cells = sweep(args.models, args.data, args.out, device=device, **options)
        if is_main_process():
            print(f"{format_table(cells)}\nWrote sweep.csv and sweep.png to {args.out}.")
