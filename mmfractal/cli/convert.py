"""``convert``."""

import argparse
from typing import Any

from .arguments import add_command

_FILES = "vssm1_tiny.pth vmamba.pth"


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, "convert", "import another project's checkpoint", f"vmamba {_FILES}"
    )
    formats = parser.add_subparsers(required=True, metavar="FORMAT")
    vmamba = add_command(
        formats, "vmamba", "import a VMamba v2 classifier; v0 is not covered", _FILES
    )
    vmamba.add_argument("source", metavar="IN", help="the authors' file")
    vmamba.add_argument("target", metavar="OUT", help="the checkpoint to write")
    vmamba.add_argument("--ema", action="store_true", help="take model_ema in place of model")
    vmamba.set_defaults(run=_convert_vmamba)


def _convert_vmamba(args: argparse.Namespace) -> None:
    from mmfractal.apis import convert_vmamba

    arch = convert_vmamba(args.source, args.target, ema=args.ema)["arch"]
    print(
        f"Wrote {args.target}: VMamba v2 of width {arch['embed_dims']}, depths {arch['depths']} "
        f"and ssm_ratio {arch['ssm_ratio']:g}."
    )
