"""``export``."""

import argparse
from pathlib import Path
from typing import Any

from .arguments import shape


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("export", help="write ONNX, torch.export or slim weights")
    add = parser.add_argument
    add("checkpoint")
    add("--out", metavar="FILE", help=".onnx, .pt2 or .pth (default: <checkpoint>.onnx)")
    add("--size", type=shape, metavar="HxW", help="default: a classifier's own, or else 512")
    add("--backbone", action="store_true", help="export the feature maps only")
    add("--config", help="build from this file, not from the checkpoint's config")
    parser.set_defaults(run=_export)


def _export(args: argparse.Namespace) -> None:
    from mmfractal.apis import export

    out = args.out or Path(args.checkpoint).with_suffix(".onnx")
    facts = export(args.checkpoint, out, size=args.size, backbone=args.backbone, config=args.config)
    print(f"Wrote {out}, with the {'EMA weights' if facts['ema'] else 'raw weights (no EMA)'}.")
    if "error" in facts:
        print(
            f"It takes normalised (batch, {', '.join(map(str, facts['input']))}) images and gives "
            f"{', '.join(facts['outputs'])}, within {facts['error']:.0e} of the model."
        )
