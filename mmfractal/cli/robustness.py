"""``robustness``."""

import argparse
from pathlib import Path
from typing import Any

from .arguments import (
    add_command,
    add_config_options,
    add_device,
    add_labelled_images,
    add_trusted_config,
    joined_processes,
    paired_with_configs,
    positive_integer,
    seed,
)


def _named_folder(text: str) -> tuple[str, str]:
    name, _, folder = text.partition("=")
    if not name or not folder:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=DIR")
    return name.lower().removeprefix("imagenet-"), folder


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "robustness",
        "occlusion, corruption, shift and attacks",
        "model.pth timm:resnet50.a1_in1k --data-root imagenet --out study --limit 500",
    )
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        metavar="MODEL",
        help="CHECKPOINT, CONFIG.py CHECKPOINT, or timm:<name>; a --protocol may list more",
    )
    add_trusted_config(parser)
    add_labelled_images(parser)
    add("--out", type=Path, required=True, metavar="DIR")
    text = "such as drop, shuffle, corruptions or pgd; docs/analysis.md describes all"
    add("--only", nargs="+", default=(), metavar="TEST", help=text)
    add("--protocol", metavar="FILE", help="such as robustness/paper")
    add_config_options(parser, "drop_runs=3")
    add(
        "--shift",
        nargs="+",
        type=_named_folder,
        default=(),
        metavar="NAME=DIR",
        help="shifted sets",
    )
    add("--corrupted", metavar="DIR", help="read a released ImageNet-C, COCO-C or ADE20K-C")
    add("--reference", metavar="MODEL", help="of mCE (default: a resnet50, or else the first)")
    add("--size", type=positive_integer, help="default: the checkpoints' own if they agree, or 224")
    add("--seed", type=seed, default=0)
    add("--batch-size", type=positive_integer, default=32)
    add_device(parser)
    parser.set_defaults(run=_study, on_every_rank=True)


def _study(args: argparse.Namespace) -> None:
    from mmengine.dist import is_main_process

    from mmfractal.apis.config import read_config
    from mmfractal.robustness import Protocol, run_study
    from mmfractal.robustness.summary import format_summary

    entries = read_config(args.protocol).to_dict() if args.protocol else {}
    protocol = Protocol.from_options(entries | (args.cfg_options or {}))
    names = ("only", "ann_file", "limit", "corrupted", "reference", "size", "seed")
    options = {name: getattr(args, name) for name in (*names, "batch_size", "workers")}
    options |= {"protocol": protocol, "shifts": dict(args.shift)}
    with joined_processes(args) as device:
        rows = run_study(
            paired_with_configs(args.models, args.config),
            args.data,
            args.out,
            device=device,
            **options,
        )
        if is_main_process():
            print(f"{format_summary(rows)}\nWrote results.csv and report.html to {args.out}.")
