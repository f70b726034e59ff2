"""``sweep``."""

import argparse
from pathlib import Path
from typing import Any

from .arguments import (
    add_command,
    add_device,
    add_labelled_images,
    add_precision,
    add_trusted_config,
    joined_processes,
    paired_with_configs,
    positive_integer,
)


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "sweep",
        "any task's score against resolution",
        "model.pth timm:resnet50.a1_in1k --data-root imagenet --sizes 224 512",
        "work_dirs/change --data-root pairs --sizes 128 256 --scales 0.5 1",
    )
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="CHECKPOINT, CONFIG.py CHECKPOINT, or timm:<name>",
    )
    add_labelled_images(parser)
    text = "a classifier's square, a photo's longer side, or a tile (default: see docs/analysis.md)"
    parser.add_argument("--sizes", nargs="+", type=positive_integer, help=text)
    text = "resample scenes and pairs by these factors: 0.5 doubles a pixel's size on the ground"
    parser.add_argument("--scales", nargs="+", type=float, help=text)
    parser.add_argument("--out", type=Path, default=Path("work_dirs/sweep"), metavar="DIR")
    parser.add_argument(
        "--batch-size",
        type=positive_integer,
        default=32,
        help="of classifiers, at 224 pixels (default: 32)",
    )
    parser.add_argument("--amp", action="store_true", help="use mixed precision")
    add_precision(parser)
    add_trusted_config(parser)
    add_device(parser)
    parser.set_defaults(run=_sweep, on_every_rank=True)


def _sweep(args: argparse.Namespace) -> None:
    from mmengine.dist import is_main_process

    from mmfractal.apis.resolution_sweep import sweep
    from mmfractal.apis.sweep_report import format_table

    names = ("sizes", "scales", "ann_file", "limit", "batch_size", "workers", "amp", "precision")
    options = {name: getattr(args, name) for name in names}
    with joined_processes(args) as device:
        models = paired_with_configs(args.models, args.config)
        cells = sweep(models, args.data, args.out, device=device, **options)
        if is_main_process():
            print(f"{format_table(cells)}\nWrote sweep.csv and sweep.png to {args.out}.")
