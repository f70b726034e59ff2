"""Since PyTorch 2.6, MMEngine cannot open its own checkpoints, which pickle their logs."""

import pickle
from typing import Any


def allow_pickled_logs(checkpoint_module: Any) -> None:
    """For the toolboxes' own runner and inferencers. Only what MMEngine writes is let through."""
    load = checkpoint_module.load_from_local

    def load_with_logs(filename: str, map_location: Any) -> Any:
        import torch

        try:
            return load(filename, map_location)
        except pickle.UnpicklingError:
            if torch.__version__ < "2.6":
                raise
        with torch.serialization.safe_globals(_parts_of_logs()):
            return load(filename, map_location)

    checkpoint_module.CheckpointLoader.register_scheme("", load_with_logs, force=True)


def _parts_of_logs() -> list[Any]:
    import numpy as np
    from mmengine.config import ConfigDict
    from mmengine.logging import HistoryBuffer

    def statistic(owner: Any, name: str) -> Any:
        """Stands in for ``getattr``, through which a pickle could reach anything."""
        if owner is not HistoryBuffer or name not in ("min", "max", "current", "mean"):
            raise pickle.UnpicklingError(f"The checkpoint asks for the attribute {name!r}.")
        return getattr(HistoryBuffer, name)

    numbers = [type(np.dtype(kind)) for kind in "?bBhilqefd"]
    builders: list[Any] = [np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]]
    numpy_1 = [(builder, f"numpy.core.multiarray.{builder.__name__}") for builder in builders]
    arrays = [np.ndarray, np.dtype, *numbers, *builders, *numpy_1]
    return [HistoryBuffer, ConfigDict, (statistic, "builtins.getattr"), *arrays]
