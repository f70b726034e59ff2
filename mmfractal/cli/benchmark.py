"""``benchmark``."""

import argparse
from pathlib import Path
from typing import Any

from mmfractal.errors import UserError

from .arguments import add_command, add_device, chosen_device, positive_integer

_USUAL_CASES = {"inference": [(1, 224), (8, 224), (1, 1024)], "training": [(8, 224)]}
_PEERS = ("ConvNeXt-T", "Swin-T")


def _batch_and_side(text: str) -> tuple[int, int]:
    batch, _, side = text.lower().rpartition("x")
    return positive_integer(batch or "1"), positive_integer(side)


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "benchmark",
        "speed and memory beside ConvNeXt-T and Swin-T",
        "--arch nano --inference 1x224 8x512",
        "--peers VMamba Vim timm:mambaout_tiny --inference 32x224",
    )
    add = parser.add_argument
    add("--arch", nargs="+", default=["tiny"], help="nano, micro, tiny, small or base")
    for mode, cases in _USUAL_CASES.items():
        usual = f"if neither is given: {' '.join(f'{batch}x{side}' for batch, side in cases)}"
        add(f"--{mode}", nargs="+", type=_batch_and_side, metavar="BATCHxSIDE", help=usual)
    text = "ConvNeXt-T, Swin-T, VMamba, Vim or timm:NAME; ratios are to the first"
    add("--peers", nargs="*", default=_PEERS, metavar="PEER", help=text)
    add("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    add("--backend", default="auto", help="of the scan")
    add("--compile", action="store_true", help="torch.compile every model")
    add("--graphs", action="store_true", help="replay each inference as a CUDA graph")
    add("--with-cp", action="store_true", help="recompute FractalMamba++'s blocks in backward")
    add("--rounds", type=positive_integer, default=7, help="timings of each model (default: 7)")
    add("--threads", type=positive_integer, help="default: PyTorch's")
    add("--out", type=Path, default=Path("work_dirs/benchmark"), metavar="DIR")
    add_device(parser)
    parser.set_defaults(run=_benchmark)


def _benchmark(args: argparse.Namespace) -> None:
    import torch
    from tqdm import tqdm

    from mmfractal.benchmark import report
    from mmfractal.benchmark.comparison import Case, Measurement, Settings, check_case, compare
    from mmfractal.utils.devices import usable_device

    given = {mode: getattr(args, mode) for mode in _USUAL_CASES if getattr(args, mode)}
    usual = {"inference": _USUAL_CASES["inference"]} if args.graphs else _USUAL_CASES
    cases = [Case(mode, *size) for mode, sizes in (given or usual).items() for size in sizes]
    for case in cases:
        check_case(case)
    torch.set_num_threads(args.threads or torch.get_num_threads())
    options = (args.dtype, args.backend, args.compile, args.with_cp, args.rounds, args.graphs)
    settings = Settings(tuple(args.arch), tuple(args.peers), chosen_device(args), *options)
    if usable_device(settings.device).type not in ("cpu", "cuda"):
        raise UserError(f"The benchmark runs on cpu and cuda, not on {settings.device}.")
    if args.graphs and (args.training or not settings.device.startswith("cuda")):
        raise UserError("--graphs is for inference on a GPU. Leave it out, or --training.")
    print(", ".join(f"{k} {v}" for k, v in report.environment(settings).items() if v is not None))
    rows: list[Measurement] = []
    for case in tqdm(cases, unit="case"):
        try:
            rows += compare(case, settings)
        except torch.OutOfMemoryError as error:
            raise UserError(
                f"{case.mode} {case.batch}x{case.side} does not fit in memory. Lower its batch. "
                f"Earlier cases are in {args.out}."
            ) from error
        report.write_report(rows, settings, args.out)
    print(f"{report.format_table(rows)}\nWrote benchmark.json and benchmark.png to {args.out}.")
