"""``make-data``."""

import argparse
from pathlib import Path
from typing import Any

from .arguments import add_command


def add_commands(commands: Any) -> None:
    summary = "draw a small made-up data set, as the tutorials use"
    parser = add_command(commands, "make-data", summary, "shapes", "town --out demo")
    text = "photos to classify, objects to detect, or two dates of a scene"
    parser.add_argument("name", choices=("shapes", "harbour", "town"), help=text)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: the data set's name")
    parser.set_defaults(run=_make_data)


def _make_data(args: argparse.Namespace) -> None:
    from mmfractal.data.made_up import make_data

    out = (args.out or Path(args.name)).expanduser()
    make_data(args.name, out)
    print(f"Wrote {' and '.join(map(str, sorted(out.iterdir())))}.")
