"""The one loop over samples, for checking and for scoring. The ranks share the work."""

import contextlib
import io
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from mmengine.dist import get_dist_info
from mmengine.logging import MMLogger
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


def load_own_share(
    load: Callable[[Item], Loaded], items: Sequence[Item], title: str, workers: int, delay: int = 0
) -> Iterable[Loaded]:
    """``load`` of this rank's ``items``, in order. A progress bar shows after ``delay`` seconds."""
    rank, world_size = get_dist_info()
    share = items[rank::world_size]
    loaded: Iterable[Loaded] = map(load, share)
    if workers:
        options: Any = {"collate_fn": _unchanged, "generator": torch.Generator()}
        loaded = DataLoader(_Loading(load), None, sampler=share, num_workers=workers, **options)
    return tqdm(loaded, title, len(share), disable=rank > 0, delay=delay)


def in_batches(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    """For the ranks to share whole, so that their number changes no rounding."""
    return [items[start : start + size] for start in range(0, len(items), size)]


class _Loading(Dataset):
    def __init__(self, load: Callable[[Any], Any]) -> None:
        self.load = load

    def __getitem__(self, item: Any) -> Any:
        return self.load(item)


def _unchanged(loaded: Any) -> Any:
    return loaded


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Data sets and metrics print what they find, each time that they are built."""
    logger = MMLogger.get_current_instance()
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
