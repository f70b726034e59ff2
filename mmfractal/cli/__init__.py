"""The ``mmfractal`` command. A command imports PyTorch only once its arguments are parsed."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from mmfractal import __version__, compat  # noqa: F401
from mmfractal.errors import HEADLESS_OPENCV, UserError
from mmfractal.utils.once import forget_warnings

from . import (
    analyze,
    benchmark,
    check_data,
    configs,
    convert,
    distill,
    doctor,
    export,
    make_data,
    predict,
    replicate,
    robustness,
    sweep,
    training,
    weights,
)
from .chosen_checkpoints import name_chosen_checkpoints
from .launch import is_left_to_first_rank

_INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "mmfractal",
        description="FractalMamba++ for OpenMMLab.",
        epilog="example: mmfractal train classify --data-root photos",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (
        configs,
        weights,
        make_data,
        check_data,
        training,
        distill,
        predict,
        sweep,
        robustness,
        analyze,
        replicate,
        benchmark,
        convert,
        export,
        doctor,
    ):
        module.add_commands(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status. ``MMFRACTAL_TRACEBACK=1`` shows where a user's error arose."""
    args = build_parser().parse_args(arguments)
    forget_warnings()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not be text
    try:
        if is_left_to_first_rank(args):
            return 0
        name_chosen_checkpoints(args)
        return args.run(args) or 0
    except (UserError, OSError) as error:
        if os.environ.get("MMFRACTAL_TRACEBACK") == "1":
            raise
        print(f"error: {_message(error)}", file=sys.stderr)
        return 1
    except ImportError as error:
        if "libGL" not in str(error):
            raise
        print(
            f"error: OpenCV needs a display library: {error}. Fix: {HEADLESS_OPENCV}",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED


def _message(error: Exception) -> str:
    """A data loader re-raises its worker's error with the whole traceback as the message."""
    return str(error).rpartition(f"{UserError.__module__}.UserError: ")[2].strip()
