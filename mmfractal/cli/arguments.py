"""Argument types that several commands share."""

import argparse
from typing import Any


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2**32 - 1")
    return int(text)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


class ConfigOptions(argparse.Action):
    """MMEngine's ``DictAction``, imported only when it is used."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        from mmengine.config import DictAction

        try:
            DictAction([], self.dest)(parser, namespace, values)
        except (AssertionError, ValueError):
            parser.error(f"{flag} takes KEY=VALUE pairs with balanced brackets, got {values}")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def chosen_device(args: argparse.Namespace) -> str:
    import torch

    return args.device or ("cuda" if torch.cuda.is_available() else "cpu")
