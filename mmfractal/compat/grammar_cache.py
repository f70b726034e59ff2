"""MMEngine imports yapf, which renames its cached grammar into place before flushing it.

A process that starts beside the writer, as the ranks of a first run do, reads half a pickle. If the
writer is killed or the disk is full, so does every later process.
"""

import pickle
from typing import Any


def rebuild_unfinished_grammars(driver_module: Any) -> None:
    load = driver_module.load_grammar

    def load_or_rebuild(*arguments: Any, **options: Any) -> Any:
        try:
            return load(*arguments, **options)
        except (EOFError, pickle.UnpicklingError):
            return load(*arguments, **options | {"force": True})

    driver_module.load_grammar = load_or_rebuild
