"""``predict``."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .arguments import (
    add_checkpoint,
    add_command,
    add_device,
    add_trusted_config,
    chosen_device,
    fraction,
    positive_integer,
)

_RESULTS_SHOWN = 10


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "predict",
        "run a checkpoint on unlabelled images or pairs",
        "work_dirs/imagenette photo.jpg more_photos --out results",
        "change.pth before.tif after.tif --out results --geojson",
    )
    add_checkpoint(parser)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="image files or folders; for change detection, BEFORE and AFTER",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write")
    add_trusted_config(parser)
    parser.add_argument(
        "--score-thr", type=fraction, default=0.3, help="least score of a box (default: 0.3)"
    )
    parser.add_argument("--no-pictures", action="store_true", help="write only the results")
    add_device(parser)
    change = parser.add_argument_group("change detection")
    change.add_argument(
        "--tile", type=positive_integer, metavar="PIXELS", help="default: the model's test_cfg"
    )
    change.add_argument("--overlap", type=int, metavar="PIXELS", help="default: a quarter tile")
    change.add_argument("--geojson", action="store_true", help="also write the changed regions")
    parser.set_defaults(run=_predict)


def _predict(args: argparse.Namespace) -> int:
    from mmfractal.apis import load_model
    from mmfractal.registry import TASKS
    from mmfractal.tasks.outputs import RESULTS

    model = load_model(args.checkpoint, chosen_device(args), config=args.config)
    given = {"tile": args.tile, "overlap": args.overlap, "geojson": args.geojson or None}
    options = {name: value for name, value in given.items() if value is not None}
    options |= {"score_threshold": args.score_thr, "pictures": not args.no_pictures}
    task = TASKS.of(model)
    records = task.predict(model, args.inputs, args.out.expanduser(), **options)
    errors = [record["error"] for record in records if "error" in record]
    for record in records[:_RESULTS_SHOWN]:
        if line := "error" not in record and task.describe(record, args.out):
            print(line)
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    done = f"{len(records) - len(errors)} of {len(records)} {task.inputs_name}"
    print(f"Predicted {done}: {args.out / RESULTS}")
    if drawn := [record["picture"] for record in records if "picture" in record]:
        print(f"Pictures are in {args.out / Path(drawn[0]).parts[0]}.")
    return 1 if errors else 0
