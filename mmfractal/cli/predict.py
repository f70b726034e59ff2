"""``predict``."""

import argparse
import sys
from pathlib import Path
from typing import Any

from mmfractal.errors import UserError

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
    from mmfractal.apis.change_scenes import is_change_detector
    from mmfractal.apis.prediction import RESULTS

    model = load_model(args.checkpoint, chosen_device(args), config=args.config)
    run, unit = (_pairs, "pairs") if is_change_detector(model) else (_images, "images")
    records = run(model, args)
    errors = [record["error"] for record in records if "error" in record]
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    print(f"Predicted {len(records) - len(errors)} of {len(records)} {unit}: {args.out / RESULTS}")
    if drawn := [record["picture"] for record in records if "picture" in record]:
        print(f"Pictures are in {args.out / Path(drawn[0]).parts[0]}.")
    return 1 if errors else 0


def _images(model: Any, args: argparse.Namespace) -> list[dict[str, Any]]:
    from mmfractal.apis import predict

    if args.tile or args.overlap is not None or args.geojson:
        raise UserError(
            f"--tile, --overlap and --geojson are for change detectors, and {args.checkpoint} "
            f"holds none."
        )
    options = {"score_threshold": args.score_thr, "pictures": not args.no_pictures}
    records = predict(model, args.inputs, args.out, **options)
    for record in records[:_RESULTS_SHOWN]:
        if "class" in record:
            print(f"{record['image']}: {record['class']} ({record['score']:.1%})")
    return records


def _pairs(model: Any, args: argparse.Namespace) -> list[dict[str, Any]]:
    from mmfractal.apis import predict_pairs

    if len(args.inputs) != 2:
        raise UserError(
            f"A change detector takes two files or two folders, BEFORE and AFTER; got "
            f"{len(args.inputs)}."
        )
    before, after = args.inputs
    options = {"tile": args.tile, "overlap": args.overlap, "geojson": args.geojson}
    records = predict_pairs(
        model, before, after, args.out, pictures=not args.no_pictures, **options
    )
    for record in records[:_RESULTS_SHOWN]:
        if "mask" in record:
            print(f"{args.out / record['mask']}: {record['changed_pixels']:,} pixels changed")
    return records
