"""``predict``."""

import argparse
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from .arguments import (
    add_checkpoint,
    add_command,
    add_device,
    add_precision,
    add_trusted_config,
    chosen_device,
    fraction,
    joined_processes,
    positive_integer,
)
from .launch import chosen_launcher

_RESULTS_SHOWN = 10
_SCENE_FLAGS = "bands no_data resolution tile overlap threshold min_area geojson probabilities"


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "predict",
        "run a checkpoint on unlabelled images or pairs",
        "work_dirs/classify photo.jpg more_photos --out results",
        "change.pth before.tif after.tif --out results --geojson",
    )
    add_checkpoint(parser)
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="images, scenes or folders; for change detection, BEFORE and AFTER",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write")
    add_trusted_config(parser)
    parser.add_argument(
        "--score-thr", type=fraction, default=0.3, help="least score of a box (default: 0.3)"
    )
    parser.add_argument(
        "--format", choices=("coco", "yolo"), help="also write a detector's objects as annotations"
    )
    parser.add_argument("--no-pictures", action="store_true", help="write only the results")
    parser.add_argument(
        "--trust-values", action="store_true", help="take very dark or bright inputs as they are"
    )
    add_precision(parser)
    add_device(parser)
    _add_scene_flags(parser.add_argument_group("scenes, for change detection and segmentation"))
    parser.set_defaults(run=_predict, on_every_rank=True)


def _add_scene_flags(group: Any) -> None:
    group.add_argument(
        "--bands",
        type=_bands,
        metavar="LIST",
        help="numbers from 1 or names, such as 3,2,1 or B04,B03,B02 (default: as in training)",
    )
    group.add_argument(
        "--no-data", type=float, metavar="VALUE", help="a filler that the files do not declare"
    )
    group.add_argument(
        "--resolution", type=float, metavar="METRES", help="resample to pixels of this size"
    )
    group.add_argument(
        "--tile", type=positive_integer, metavar="PIXELS", help="default: what suits the model"
    )
    group.add_argument("--overlap", type=int, metavar="PIXELS", help="default: a quarter tile")
    group.add_argument("--threshold", type=fraction, help="the probability that a pixel must pass")
    group.add_argument(
        "--min-area",
        type=float,
        metavar="AREA",
        help="merge smaller regions into their neighbours: square metres, or pixels without a CRS",
    )
    group.add_argument("--geojson", action="store_true", help="also write the regions as polygons")
    group.add_argument("--probabilities", action="store_true", help="also write the scores")


def _bands(text: str) -> list[int | str]:
    words = [word.strip() for word in text.split(",")]
    if not all(words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 3,2,1")
    return [int(word) if word.isdecimal() else word for word in words]


def _predict(args: argparse.Namespace) -> int:
    from mmengine.dist import all_gather_object, is_main_process

    from mmfractal.apis import load_model
    from mmfractal.engine import console
    from mmfractal.nn import prepared_weights
    from mmfractal.registry import TASKS
    from mmfractal.tasks.ranks import among_ranks
    from mmfractal.utils.doubts import trusting_values

    console.simplify()
    given = {name: getattr(args, name) for name in ("format", *_SCENE_FLAGS.split())}
    options = {name: v for name, v in given.items() if v is not None and v is not False}
    options |= {"score_threshold": args.score_thr, "pictures": not args.no_pictures}
    # Scripts give each task of srun or mpirun its own images, and those never meet.
    is_shared = args.launcher != "none" or chosen_launcher(args) == "pytorch"
    with joined_processes(args) if is_shared else nullcontext(chosen_device(args)) as device:
        model = load_model(args.checkpoint, device, config=args.config)
        task = TASKS.of(model)
        with (
            prepared_weights(model, args.precision),
            among_ranks(),
            trusting_values(args.trust_values),
        ):
            records = task.predict(model, args.inputs, args.out.expanduser(), **options)
        return max(all_gather_object(_report(args, task, records) if is_main_process() else 0))


def _report(args: argparse.Namespace, task: Any, records: list[dict[str, Any]]) -> int:
    from mmfractal.tasks.outputs import RESULTS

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
    if labelled := [record["annotations"] for record in records if "annotations" in record]:
        print(f"Annotations are in {args.out / Path(labelled[0]).parts[0]}.")
    return 1 if errors else 0
