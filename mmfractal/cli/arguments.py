"""The arguments that several commands share, so that each has one name and one meaning."""

import argparse
import ast
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmfractal.errors import UserError

from .launch import add_launcher, process_group


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 2**32 - 1")
    return int(text)


def shape(text: str) -> tuple[int, int]:
    """``HxW``, or the side of a square."""
    height, _, width = text.lower().partition("x")
    return positive_integer(height), positive_integer(width or height)


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


class ConfigOptions(argparse.Action):
    """MMEngine's ``DictAction``, imported only when it is used. A value may also hold a dict."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        from mmengine.config import DictAction

        for pair in values:
            key, _, text = pair.partition("=")
            try:
                if re.match(r"[\s\[(]*(dict\(|\{)", text):
                    value = _literal(ast.parse(text.strip(), mode="eval").body)
                    options = getattr(namespace, self.dest) or {}
                    setattr(namespace, self.dest, {**options, key: value})
                else:
                    DictAction([], self.dest)(parser, namespace, [pair])
            except (AssertionError, SyntaxError, TypeError, ValueError):
                parser.error(
                    f"{flag} takes KEY=VALUE pairs of plain values with balanced brackets, "
                    f"got {pair}"
                )


def _literal(node: Any) -> Any:
    """Python's literals and ``dict(...)``. A bare word is a string, as elsewhere in the flag."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {entry.arg: _literal(entry.value) for entry in node.keywords}
    if isinstance(node, ast.Dict):
        return dict(zip(map(_literal, node.keys), map(_literal, node.values), strict=True))
    if isinstance(node, ast.List | ast.Tuple):
        return (list if isinstance(node, ast.List) else tuple)(map(_literal, node.elts))
    if isinstance(node, ast.Name | ast.Attribute):
        word = ast.unparse(node)
        return {"true": True, "false": False}.get(word, word)
    return ast.literal_eval(node)


def add_command(commands: Any, name: str, summary: str, *examples: str) -> argparse.ArgumentParser:
    """Each example is what follows the command's name."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.epilog = "\n  ".join(["examples:", *(f"{parser.prog} {line}" for line in examples)])
    add_launcher(parser)
    return parser


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a file, or a name from `mmfractal configs`")
    parser.add_argument(
        "--data-root", metavar="DIR", help="read every split from this folder or samples.csv"
    )
    parser.add_argument(
        "--backbone",
        metavar="NAME",
        help="in place of the config's: a size such as nano, fractalmamba-tiny or timm:NAME",
    )
    add_config_options(parser)


def given_config(args: argparse.Namespace) -> Any:
    """What the arguments of ``add_config`` describe."""
    from mmfractal.apis import load_config

    return load_config(
        args.config, data_root=args.data_root, options=args.cfg_options, backbone=args.backbone
    )


def add_config_options(
    parser: argparse.ArgumentParser, such_as: str = "recipe.steps=1000 in a recipe"
) -> None:
    text = f"override config entries, such as {such_as}"
    parser.add_argument(
        "--cfg-options", nargs="+", action=ConfigOptions, metavar="KEY=VALUE", help=text
    )


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint",
        help="a file, a work directory for its latest, or a name from `mmfractal weights`",
    )


def add_trusted_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help="build from this file, not from the checkpoint's config")


def add_labelled_images(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "labelled data, in any layout that the model's recipe reads"
    add("--data-root", dest="data", required=True, metavar="DIR", help=text)
    add("--ann-file", metavar="FILE", help="'<path> <label>' lines, a CSV, or image_list.json")
    add("--limit", type=positive_integer, metavar="N", help="use N images, evenly spaced")
    add_workers(parser)


def add_workers(parser: argparse.ArgumentParser) -> None:
    text = "processes that decode (default: 2)"
    parser.add_argument("--workers", type=whole_number, default=2, metavar="N", help=text)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def add_precision(parser: argparse.ArgumentParser) -> None:
    text = "of the backbone's products; int8 is faster and a little less exact, on a CPU"
    parser.add_argument("--precision", choices=("float32", "int8"), default="float32", help=text)


def chosen_device(args: argparse.Namespace) -> str:
    import torch

    return args.device or ("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def joined_processes(args: argparse.Namespace) -> Iterator[str]:
    """Yields this process's device, inside a process group if a launcher started several."""
    device = chosen_device(args)
    on_gpu = device.startswith("cuda")
    with process_group(args, on_gpu) as launcher:
        yield f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu and launcher != "none" else device


def paired_with_configs(arguments: list[str], config: str | None) -> list[Any]:
    """A config file belongs to the checkpoint after it, and ``config`` to the others."""
    models, remaining = list[Any](), iter(arguments)
    for argument in remaining:
        if not argument.lower().endswith(".py"):
            models.append((config, argument) if config else argument)
        elif checkpoint := next(remaining, None):
            models.append((argument, checkpoint))
        else:
            raise UserError(f"The config {argument} must be followed by its checkpoint.")
    return models
