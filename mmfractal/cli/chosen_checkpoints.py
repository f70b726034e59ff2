"""Saying which checkpoint a run's folder stands for."""

import argparse
import os
from pathlib import Path


def name_chosen_checkpoints(args: argparse.Namespace) -> None:
    given = [getattr(args, "checkpoint", None), *(getattr(args, "models", None) or ())]
    named = (Path(name).expanduser() for name in given if name)
    folders = [path for path in named if os.path.isdir(path)]  # noqa: PTH112 (it may be too long)
    for folder in folders if os.environ.get("RANK", "0") == "0" else ():
        from mmfractal.checkpoints.format import latest_checkpoint

        if not (latest := latest_checkpoint(folder)):
            continue
        line = f"Using {latest}, the latest checkpoint of that run."
        others = (str(path) for path in latest.parent.glob("best_*.pth"))
        if best := sorted(path for path in others if not path.endswith(f"_{latest.name}")):
            line += f" For its best in validation, give {' or '.join(best)}."
        print(line, flush=True)
