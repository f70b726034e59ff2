"""``weights``."""

import argparse
from typing import Any

from mmfractal.errors import UserError

from .arguments import add_command


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "weights",
        "list the released weights, whose names serve wherever a checkpoint does",
        "change",
        "vmamba-tiny --addresses",
    )
    parser.add_argument("word", nargs="?", default="", help="only names or tasks that contain it")
    parser.add_argument(
        "--addresses", action="store_true", help="print each address, and its file in the cache"
    )
    parser.set_defaults(run=_weights)


def _weights(args: argparse.Namespace) -> None:
    from prettytable import PrettyTable

    from mmfractal.checkpoints.catalogue import CATALOGUE
    from mmfractal.checkpoints.distilled import assembled_file, cache_folder, teacher_place
    from mmfractal.checkpoints.remote import cached_file, similar_names

    word = args.word.lower()
    entries = [entry for entry in CATALOGUE.values() if word in entry.name or word in entry.task]
    if not entries:
        raise UserError(f"No weights have {args.word!r} in their name.{similar_names(word)}")
    if args.addresses:
        for entry in entries:
            place = teacher_place(entry) if entry.fitted else cached_file(entry.url)
            print(entry.name, entry.url, place, sep="\n  ")
        return
    columns = ["Name", "Task", "Reported by its authors", "Source", "Licence", "Cached"]
    table = PrettyTable(columns, align="l", border=False)
    for entry in entries:
        file = assembled_file(entry) if entry.fitted else cached_file(entry.url)
        cached = "yes" if file.is_file() else "no"
        table.add_row([entry.name, entry.task, entry.score, entry.source, entry.licence, cached])
    print(table)
    print(f"A name is downloaded on first use, into {cache_folder()}.")
