"""``predict``."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .arguments import add_device, chosen_device, fraction

_RESULTS_SHOWN = 10


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("predict", help="run a checkpoint on unlabelled images")
    parser.add_argument("checkpoint")
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="image files or folders")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--config", help="build from this file, not from the checkpoint's config")
    parser.add_argument(
        "--score-thr", type=fraction, default=0.3, help="least score of a box (default: 0.3)"
    )
    parser.add_argument("--no-pictures", action="store_true", help="write only the results")
    add_device(parser)
    parser.set_defaults(run=_predict)


def _predict(args: argparse.Namespace) -> int:
    from mmfractal.apis import load_model, predict
    from mmfractal.apis.prediction import RESULTS

    model = load_model(args.checkpoint, chosen_device(args), config=args.config)
    options = {"score_threshold": args.score_thr, "pictures": not args.no_pictures}
    records = predict(model, args.inputs, args.out, **options)
    for record in records[:_RESULTS_SHOWN]:
        if "class" in record:
            print(f"{record['image']}: {record['class']} ({record['score']:.1%})")
    errors = [record["error"] for record in records if "error" in record]
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    print(f"Predicted {len(records) - len(errors)} of {len(records)} images: {args.out / RESULTS}")
    return 1 if errors else 0
