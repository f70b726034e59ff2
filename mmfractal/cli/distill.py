"""``distill``."""

import argparse
from typing import Any

from mmfractal.utils.threads import shorten_spinning

from .arguments import add_command, add_config_options, add_device
from .training import launched


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "distill",
        "make a FractalMamba++ from a pretrained model and unlabelled images",
        "timm:swin_tiny_patch4_window7_224.ms_in1k --data-root photos",
        "vmamba-tiny --config distill-in1k --data-root data/imagenet/train",
    )
    add = parser.add_argument
    add("teacher", help="one of timm's Swin models as timm:NAME, or a VMamba classifier")
    add("--data-root", required=True, metavar="DIR", help="images, at any depth of folders")
    add("--config", default="distill", help="a file or a shipped name (default: distill)")
    add_config_options(parser, "train_cfg.max_iters=2000")
    add("--work-dir", metavar="DIR", help="default: work_dirs/<config name>; a run there goes on")
    add("--pretrained", metavar="CHECKPOINT", help="go on from this student of the same teacher")
    add("--amp", action="store_true", help="use mixed precision in the second step")
    add_device(parser)
    parser.set_defaults(run=_distill, on_every_rank=True, backbone=None, local_rank=0)


def _distill(args: argparse.Namespace) -> None:
    shorten_spinning()
    from mmfractal.apis import distill

    with launched(args) as config:
        distill(args.teacher, config, pretrained=args.pretrained, amp=args.amp)
