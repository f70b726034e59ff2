"""The one loop over samples, for checking and for scoring. The ranks share the work."""

import contextlib
import io
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from mmengine.dist import all_gather_object, get_dist_info
from mmengine.logging import MMLogger
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from mmfractal.errors import UserError

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")
Seen = TypeVar("Seen")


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


def observe_all(
    load: Callable[[Item], Loaded],
    observe: Callable[[Loaded], Seen],
    items: Sequence[Item],
    title: str,
    workers: int,
) -> list[Seen]:
    """What sweeps and studies see in each item, in order. A worker loads, and its rank observes.

    Every rank gets the whole list, or any rank's refusal, so that none waits for another.
    """
    own: list[Seen] | UserError
    try:
        own = list(map(observe, load_own_share(load, items, title, workers)))
    except UserError as error:
        own = error
    shares = all_gather_object(own)
    if refusal := next((share for share in shares if isinstance(share, UserError)), None):
        raise refusal
    return [shares[index % len(shares)][index // len(shares)] for index in range(len(items))]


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
