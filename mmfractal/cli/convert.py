"""``convert``."""

import argparse
from typing import Any


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("convert", help="import another project's checkpoint")
    formats = parser.add_subparsers(required=True, metavar="FORMAT")
    vmamba = formats.add_parser("vmamba", help="a VMamba v2 classifier; v0 is not covered")
    vmamba.add_argument("source", metavar="IN")
    vmamba.add_argument("target", metavar="OUT")
    vmamba.add_argument("--ema", action="store_true", help="take model_ema in place of model")
    vmamba.set_defaults(run=_convert_vmamba)


def _convert_vmamba(args: argparse.Namespace) -> None:
    from mmfractal.apis import convert_vmamba

    arch = convert_vmamba(args.source, args.target, ema=args.ema)["arch"]
    print(
        f"Wrote {args.target}: VMamba v2 of width {arch['embed_dims']}, depths {arch['depths']} "
        f"and ssm_ratio {arch['ssm_ratio']:g}."
    )
