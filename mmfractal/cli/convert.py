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
        formats,
        "vmamba",
        "import a VMamba v2 classifier, Mask R-CNN or UPerNet; v0 is not covered",
        _FILES,
    )
    changemamba = add_command(
        formats,
        "changemamba",
        "import a binary change detector of ChangeMamba",
        "MambaBCD_Tiny_WHU_F1_0.9409.pth change.pth",
    )
    for family in (vmamba, changemamba):
        family.add_argument("source", metavar="IN", help="the authors' file")
        family.add_argument("target", metavar="OUT", help="the checkpoint to write")
    vmamba.add_argument("--ema", action="store_true", help="take model_ema in place of model")
    vmamba.set_defaults(run=_convert_vmamba)
    changemamba.set_defaults(run=_convert_changemamba)


def _convert_vmamba(args: argparse.Namespace) -> None:
    from mmfractal.apis import convert_vmamba

    _report(args.target, "VMamba v2", convert_vmamba(args.source, args.target, ema=args.ema))


def _convert_changemamba(args: argparse.Namespace) -> None:
    from mmfractal.apis import convert_changemamba

    _report(args.target, "ChangeMamba", convert_changemamba(args.source, args.target))


def _report(target: str, family: str, backbone: dict[str, Any]) -> None:
    arch = backbone["arch"]
    print(
        f"Wrote {target}: {family} of width {arch['embed_dims']}, depths {arch['depths']} "
        f"and ssm_ratio {arch['ssm_ratio']:g}."
    )
