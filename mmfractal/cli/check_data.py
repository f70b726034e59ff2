"""``check-data``."""

import argparse
import sys
from pathlib import Path
from typing import Any

from .arguments import add_command, add_config, add_workers, given_config

_CLASSES_SHOWN = 20


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "check-data",
        "read a config's whole data set, report on it, and draw augmented samples",
        "classify --data-root photos",
    )
    add_config(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: <work dir>/data_check")
    add_workers(parser)
    parser.set_defaults(run=_check_data)


def _check_data(args: argparse.Namespace) -> int:
    from mmfractal.apis import check_data
    from mmfractal.data.repeats import describe_repeats

    config = given_config(args)
    out = args.out or Path(config.work_dir) / "data_check"
    report = check_data(config, out, workers=args.workers)
    faults = list(dict.fromkeys(fault for split in report.values() for fault in split["faults"]))
    for name, split in report.items():
        if split["samples"]:
            print(f"\n{name}: {split['readable']:,} of {split['samples']:,} samples are sound.")
        if split["readable"]:
            print(_describe(split))
    for name, split in report.items():
        for first, pairs in split.get("repeats", {}).items():
            every = f"There are {len(pairs):,}, and data.json lists them."
            print(f"warning: {describe_repeats(first, name, pairs)} {every}", file=sys.stderr)
    for fault in faults:
        print(f"error: {fault}", file=sys.stderr)
    marks = {"listed": "samples.csv", "blocks_drawn": "blocks.png", "drawn": "samples.png"}
    files = [file for mark, file in marks.items() if any(mark in own for own in report.values())]
    print(f"\nFaults: {len(faults) or 'none'}. Wrote {', '.join(['data.json', *files])} to {out}.")
    return 1 if faults else 0


def _describe(split: dict[str, Any]) -> str:
    from prettytable import PrettyTable

    total = max(sum(count for _, count in split["classes"]), 1)
    rows = [[name, f"{count:,}", f"{count / total:.1%}"] for name, count in split["classes"]]
    if len(rows) > _CLASSES_SHOWN:
        order = sorted(range(len(rows)), key=lambda index: -split["classes"][index][1])
        rows, half = [rows[index] for index in order], _CLASSES_SHOWN // 2
        rows[half:-half] = [[f"{len(rows) - 2 * half} more", "", ""]]
    table = PrettyTable(["class", split["unit"], "share"], align="r")
    table.add_rows(rows)
    bands = ", ".join(f"{name}={values}" for name, values in split["bands"].items())
    smallest, largest = ("x".join(map(str, size)) for size in split["sizes"])
    return f"{table}\nSizes (HxW): {smallest} to {largest}\nBands: {bands}"
