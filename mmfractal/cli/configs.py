"""``configs``."""

import argparse
from typing import Any

from mmfractal.errors import UserError
from mmfractal.utils.shipped import CONFIGS, portable_text, shipped_configs

from .arguments import add_command


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "configs",
        "list the configs that commands take by name, or print one to edit",
        "coco",
        "--show custom-detection > my_config.py",
    )
    parser.add_argument("word", nargs="?", default="", help="list only names that contain it")
    parser.add_argument("--show", metavar="NAME", help="print this one, fit to be saved anywhere")
    parser.set_defaults(run=_configs)


def _configs(args: argparse.Namespace) -> None:
    if args.show:
        print(portable_text(args.show), end="")
        return
    # The protocol of a robustness study describes no model.
    paths = [p for p in shipped_configs() if not p.startswith(("_base_/", "robustness/paper"))]
    if not (names := [path.removesuffix(".py") for path in paths if args.word.lower() in path]):
        raise UserError(f"No config in {CONFIGS} has {args.word!r} in its name.")
    print(*names, sep="\n")
