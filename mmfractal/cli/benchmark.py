"""``benchmark``."""

import argparse
from pathlib import Path
from typing import Any

from mmfractal.errors import UserError

from .arguments import add_command, add_device, chosen_device, positive_integer

_USUAL_CASES = {"inference": [(1, 224), (8, 224), (1, 1024)], "training": [(8, 224)]}
_PEERS, _CPU_PEER = ("ConvNeXt-T", "Swin-T"), "onnx:ConvNeXt-T"


def _batch_and_side(text: str) -> tuple[int, int]:
    batch, _, side = text.lower().rpartition("x")
    return positive_integer(batch or "1"), positive_integer(side)


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "benchmark",
        "speed and memory beside ConvNeXt-T and Swin-T",
        "--arch nano --inference 1x224 8x512",
        "--arch tiny onnx:tiny --peers onnx:ConvNeXt-T --precision float32 int8",
        "--peers VMamba Vim timm:mambaout_tiny --inference 32x224",
    )
    add = parser.add_argument
    text = "nano, micro, tiny, small or base; onnx:ARCH is its export in ONNX Runtime"
    add("--arch", nargs="+", default=["tiny"], help=text)
    for mode, cases in _USUAL_CASES.items():
        usual = f"if neither is given: {' '.join(f'{batch}x{side}' for batch, side in cases)}"
        add(f"--{mode}", nargs="+", type=_batch_and_side, metavar="BATCHxSIDE", help=usual)
    text = "ConvNeXt-T, Swin-T, VMamba, Vim or timm:NAME; onnx:PEER is that in ONNX Runtime"
    add("--peers", nargs="*", metavar="PEER", help=text)
    text = "of the products in inference on a CPU; a peer has int8 only in ONNX Runtime"
    add("--precision", nargs="+", choices=("float32", "int8"), default=["float32"], help=text)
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


def _models(args: argparse.Namespace, device: str) -> list[tuple[str, ...]]:
    """The archs and the peers, less those that need a missing ONNX Runtime."""
    from mmfractal.benchmark.comparison import ONNX_PREFIX
    from mmfractal.nn.exportable import require_onnx

    is_plain_cpu = (device, args.dtype) == ("cpu", "float32")
    infers = args.inference or not args.training
    usual = (*_PEERS, _CPU_PEER) if is_plain_cpu and infers else _PEERS
    groups = [tuple(args.arch), usual if args.peers is None else tuple(args.peers)]
    in_onnx = [name for names in groups for name in names if name.startswith(ONNX_PREFIX)]
    if (in_onnx or "int8" in args.precision) and not (is_plain_cpu and infers):
        raise UserError("onnx: and --precision int8 are for inference on a CPU, without --dtype.")
    try:
        if in_onnx:
            require_onnx()
    except UserError as error:
        groups = [tuple(name for name in names if name not in in_onnx) for names in groups]
        if not groups[0]:
            raise
        print(f"Leaving out {' and '.join(in_onnx)}. {error}")
    return groups


def _benchmark(args: argparse.Namespace) -> None:
    import torch
    from tqdm import tqdm

    from mmfractal.benchmark import report
    from mmfractal.benchmark.comparison import Case, Measurement, Settings, check_case, compare
    from mmfractal.utils.devices import usable_device

    given = {mode: getattr(args, mode) for mode in _USUAL_CASES if getattr(args, mode)}
    only_infers = args.graphs or "int8" in args.precision
    usual = {"inference": _USUAL_CASES["inference"]} if only_infers else _USUAL_CASES
    cases = [Case(mode, *size) for mode, sizes in (given or usual).items() for size in sizes]
    for case in cases:
        check_case(case)
    torch.set_num_threads(args.threads or torch.get_num_threads())
    device = chosen_device(args)
    if (kind := usable_device(device).type) not in ("cpu", "cuda"):
        raise UserError(f"The benchmark runs on cpu and cuda, not on {device}.")
    archs, peers = _models(args, kind)
    options = (args.dtype, args.backend, args.compile, args.with_cp, args.rounds, args.graphs)
    settings = Settings(archs, peers, device, *options, tuple(dict.fromkeys(args.precision)))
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
    print(*filter(None, (report.format_table(rows), report.format_headline(rows))), sep="\n")
    print(f"Wrote benchmark.json and benchmark.png to {args.out}.")
