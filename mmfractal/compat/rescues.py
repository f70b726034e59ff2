"""Patches that replace a sure crash. The start-up hook applies them in any program."""

import pickle
from typing import Any

from mmfractal.utils.shipped import PREFIX, find_config


def add_config_prefix(config_module: Any) -> None:
    """Lets any config inherit ours, as ``_base_ = "mmfractal::coco/..."``.

    MMEngine knows a fixed list of prefixes, and gives every part of such a base the prefix's
    scope. Ours are made of the toolboxes' parts, so they must get none.
    """
    locate = config_module.Config._get_cfg_path

    def locate_ours_too(base: str, filename: str) -> tuple[str, str | None]:
        return (str(find_config(base)), None) if base.startswith(PREFIX) else locate(base, filename)

    config_module.Config._get_cfg_path = staticmethod(locate_ours_too)


def rebuild_unfinished_grammars(driver_module: Any) -> None:
    """MMEngine imports yapf, which renames its cached grammar into place before flushing it.

    A process that starts beside the writer, as the ranks of a first run do, reads half a pickle. If
    the writer is killed or the disk is full, so does every later process.
    """
    load = driver_module.load_grammar

    def load_or_rebuild(*arguments: Any, **options: Any) -> Any:
        try:
            return load(*arguments, **options)
        except (EOFError, pickle.UnpicklingError):
            return load(*arguments, **options | {"force": True})

    driver_module.load_grammar = load_or_rebuild


def allow_pickled_logs(checkpoint_module: Any) -> None:
    """Since PyTorch 2.6, MMEngine cannot open its own checkpoints, which pickle their logs.

    This serves the toolboxes' own runner and inferencers, and lets only those logs through.
    """
    load = checkpoint_module.load_from_local

    def load_with_logs(filename: str, map_location: Any) -> Any:
        import torch

        try:
            return load(filename, map_location)
        except pickle.UnpicklingError:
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
