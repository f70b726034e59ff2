"""How PyTorch's threads wait for each other."""

import os
import sys

# About 0.1 ms, which bridges the gap between two operators. GNU OpenMP's default is 100 times that.
_SPINS = "3000"


def shorten_spinning() -> None:
    """For a process that shares its cores, as training does with its data loader's workers.

    When two threads land on one core, the one that spins keeps the other from finishing. OpenMP
    reads its settings as PyTorch is imported, and the user's own stay.
    """
    if "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", _SPINS)
