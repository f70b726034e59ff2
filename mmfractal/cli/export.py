"""``export``."""

import argparse
from typing import Any

from .arguments import add_checkpoint, add_command, add_trusted_config, shape


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "export",
        "write ONNX, torch.export or slim weights",
        "model.pth --out model.onnx --size 224x320",
    )
    add = parser.add_argument
    add_checkpoint(parser)
    add("--out", metavar="FILE", help=".onnx, .pt2 or .pth (default: <checkpoint>.onnx)")
    add("--size", type=shape, metavar="HxW", help="default: a classifier's own, or else 512")
    add("--backbone", action="store_true", help="export the feature maps only")
    add_trusted_config(parser)
    parser.set_defaults(run=_export)


def _export(args: argparse.Namespace) -> None:
    from mmfractal.apis import export
    from mmfractal.checkpoints.format import default_output

    out = args.out or default_output(args.checkpoint, ".onnx")
    facts = export(args.checkpoint, out, size=args.size, backbone=args.backbone, config=args.config)
    print(f"Wrote {out}, with the {'EMA weights' if facts['ema'] else 'raw weights (no EMA)'}.")
    if "error" in facts:
        print(
            f"It takes normalised (batch, {', '.join(map(str, facts['input']))}) images and gives "
            f"{', '.join(facts['outputs'])}, within {facts['error']:.0e} of the model."
        )
