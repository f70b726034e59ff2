"""How PyTorch's threads wait for each other, and work in a thread of its own."""

import os
import sys
import threading
from collections.abc import Callable

# About 0.1 ms, which bridges the gap between two operators. GNU OpenMP's default is 100 times that.
_SPINS = "3000"


def shorten_spinning() -> None:
    """For a process that shares its cores, as training does with its data loader's workers.

    When two threads land on one core, the one that spins keeps the other from finishing. OpenMP
    reads its settings as PyTorch is imported, and the user's own stay.
    """
    if "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)


def run_in_new_thread(function: Callable[..., None], *arguments: object) -> None:
    """Waits for it, and raises what it raised. An executor refuses once the main thread ends."""
    failures: list[BaseException] = []

    def run() -> None:
        try:
            function(*arguments)
        except BaseException as failure:
            failures.append(failure)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    if failures:
        raise failures[0]
