"""``export``."""

import argparse
from typing import Any

from .arguments import add_checkpoint, add_command, add_trusted_config, shape


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "export",
        "write ONNX, torch.export, slim weights or a model folder",
        "model.pth --out model.onnx --size any",
    )
    add = parser.add_argument
    add_checkpoint(parser)
    add("--out", metavar="PATH", help=".onnx, .pt2, .pth or a folder (default: <checkpoint>.onnx)")
    default = "any for a detector, a classifier's own, or else 512"
    add("--size", type=size, metavar="HxW|any", help=f"default: {default}")
    add("--backbone", action="store_true", help="export the feature maps only")
    add_trusted_config(parser)
    parser.set_defaults(run=_export)


def size(text: str) -> tuple[int, int] | str:
    return "any" if text.lower() == "any" else shape(text)


def _export(args: argparse.Namespace) -> None:
    from mmfractal.apis import export
    from mmfractal.checkpoints.format import default_output

    out = args.out or default_output(args.checkpoint, ".onnx")
    facts = export(args.checkpoint, out, size=args.size, backbone=args.backbone, config=args.config)
    print(f"Wrote {out}, with the {'EMA weights' if facts['ema'] else 'raw weights (no EMA)'}.")
    if "scores" in facts:
        scores = "; ".join(facts["scores"]) or "none. Run `mmfractal test`, and export again"
        print(f"The scores in its card: {scores}.")
        print(
            f"It opens with load_model{' and with timm' if facts['timm'] else ', not with timm'}."
        )
    if "error" in facts:
        axes = ", ".join(map(str, (facts["batch"], *facts["input"])))
        print(
            f"It takes normalised ({axes}) images and gives "
            f"{', '.join(facts['outputs'])}, within {facts['error']:.0e} of the model."
        )
