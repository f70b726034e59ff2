"""``analyze``."""

import argparse
from pathlib import Path
from typing import Any

from mmfractal.errors import UserError

from .arguments import (
    add_checkpoint,
    add_command,
    add_config,
    add_config_options,
    add_device,
    add_trusted_config,
    chosen_device,
    given_config,
    positive_integer,
    shape,
)

_EXAMPLES = {
    "method": "--out figures",
    "curves": "--curve hilbert --grid 8x12",
    "states": "model.pth photo.jpg",
    "state-use": "imagenette work_dirs/imagenette --data-root photos",
    "erf": "model.pth more_photos",
    "cam": "model.pth photo.jpg",
    "flops": "fractalmamba-tiny_8xb128_in1k --size 512",
}


def _short_side_or_shape(text: str) -> int | tuple[int, int]:
    return shape(text) if "x" in text.lower() else positive_integer(text)


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "analyze",
        "draw the paper's figures, or count operations",
        *(f"{name} {line}" for name, line in _EXAMPLES.items()),
    )
    kinds = parser.add_subparsers(required=True, dest="kind", metavar="KIND")

    def add(name: str, analyse: Any, text: str, of_model: bool = False) -> argparse.ArgumentParser:
        kind = add_command(kinds, name, text, _EXAMPLES[name])
        kind.add_argument("--out", type=Path, default=Path("work_dirs/analysis"), metavar="DIR")
        kind.set_defaults(run=_run, analyse=analyse)
        if of_model:
            add_checkpoint(kind)
            add_trusted_config(kind)
            add_device(kind)
        return kind

    add("method", _method, "four figures that explain the method")

    curves = add("curves", _curves, "a curve with its skip edges and levels, and Table I")
    curves.add_argument("--curve", default="hilbert")
    curves.add_argument("--grid", type=shape, default=(8, 8), metavar="HxW")
    curves.add_argument("--fhsc", dest="rule", default="hilbert", help="the rule for skip edges")

    states = add("states", _states, "the final state's correlation with the others", True)
    states.add_argument("image")
    states.add_argument(
        "--sizes", nargs="+", type=shape, default=[(512, 512), (1024, 1024)], metavar="HxW"
    )
    states.add_argument("--baseline", metavar="CHECKPOINT", help="default: the model at gamma = 0")

    use = add("state-use", _state_use, "the test score without the scan's state, stage by stage")
    add_config(use)
    add_checkpoint(use)

    erf = add("erf", _erf, "the effective receptive field", True)
    erf.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="images or folders")
    erf.add_argument("--size", type=shape, default=(224, 224), metavar="HxW")
    erf.add_argument("--limit", type=positive_integer, default=50, help="images (default: 50)")

    cam = add("cam", _cam, "a class activation map", True)
    cam.add_argument("image")
    cam.add_argument("--size", type=_short_side_or_shape, default=224, help="short side, or HxW")
    cam.add_argument("--label", help="a class's name or number (default: the predicted one)")

    flops = add("flops", _flops, "parameters and multiply-accumulates")
    flops.add_argument("config", help="a file, or a name from `mmfractal configs`")
    flops.add_argument("--size", type=shape, metavar="HxW")
    add_config_options(flops, "model.backbone.d_state=12")


def _run(args: argparse.Namespace) -> None:
    from mmfractal import analysis

    args.analyse(analysis, args)
    stem = "method-*" if args.kind == "method" else args.kind
    print(f"Wrote {stem}.png and {stem}.json to {args.out}.")


def _model(args: argparse.Namespace) -> Any:
    from mmfractal.apis import load_model

    return load_model(args.checkpoint, chosen_device(args), config=args.config)


def _method(analysis: Any, args: argparse.Namespace) -> None:
    analysis.analyze_method(args.out)


def _curves(analysis: Any, args: argparse.Namespace) -> None:
    from prettytable import PrettyTable

    numbers = analysis.analyze_curve(args.out, args.curve, args.grid, args.rule)
    table = PrettyTable(["Steps with distortion below", *map(str, numbers["thresholds"])])
    for curve, shares in numbers["distortion"].items():
        table.add_row([curve, *(f"{share:.1f}%" for share in shares)])
    print(table)


def _states(analysis: Any, args: argparse.Namespace) -> None:
    from mmfractal.apis import load_model

    baseline = args.baseline and load_model(args.baseline, chosen_device(args))
    analysis.analyze_states(_model(args), args.image, args.out, args.sizes, baseline)


def _state_use(analysis: Any, args: argparse.Namespace) -> None:
    from prettytable import PrettyTable

    numbers = analysis.analyze_state_use(given_config(args), args.checkpoint, args.out)
    metric = numbers["metric"]
    scores = {where: found.get(metric, 0.0) for where, found in numbers["scores"].items()}
    intact, table = next(iter(scores.values())), PrettyTable(["State removed", metric, "Change"])
    table.add_rows([[where, f"{v:.4g}", f"{v - intact:+.4g}"] for where, v in scores.items()])
    print(table)
    print("The curve, the skip edges and the rotation act only through the state.")


def _erf(analysis: Any, args: argparse.Namespace) -> None:
    from mmfractal.data.splits import evenly
    from mmfractal.io.folders import find_images

    images = [
        p for given in args.inputs for p in (find_images(given) if given.is_dir() else [given])
    ]
    if not images:
        raise UserError(f"{args.inputs[0]} holds no images.")
    numbers = analysis.analyze_erf(_model(args), evenly(images, args.limit), args.out, args.size)
    for share, area in numbers["area holding"].items():
        print(f"{share} of the field lies in the central {area:.1%} of the image.")


def _cam(analysis: Any, args: argparse.Namespace) -> None:
    numbers = analysis.analyze_cam(_model(args), args.image, args.out, args.size, args.label)
    print(f"{numbers['class']} ({numbers['score']:.1%})")


def _flops(analysis: Any, args: argparse.Namespace) -> None:
    from mmfractal.apis import load_config
    from mmfractal.registry import TASKS

    config = load_config(args.config, options=args.cfg_options)
    TASKS.of_config(config).complete(config, with_data=False)
    numbers = analysis.analyze_flops(config, args.out, args.size)
    (height, width), macs = numbers["size"], numbers["macs"]
    print(f"Parameters: {sum(numbers['parameters'].values()):,}")
    print(f"At {height}x{width}, in {numbers['unit']}:")
    print(f"  convolutions and matrix products: {macs['layers'] / 1e9:.3f} G")
    print(f"  scan: {macs['scan'] / 1e9:.3f} G")
