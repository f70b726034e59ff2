"""Training data by optimiser step, from any step on, without decoding what comes before."""

import math
import time
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

from mmengine.dist import get_dist_info
from torch.utils.data import DataLoader, Dataset

from .seeding import seed_sample

Ticket = tuple[int, int, int]  # index in the data set, epoch, position among all ranks' samples

_KEPT_OPTIONS = (
    *("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn"),
    *("multiprocessing_context", "prefetch_factor", "persistent_workers"),
)


class _SeededSamples(Dataset):
    def __init__(self, dataset: Dataset, seed: int) -> None:
        self.dataset, self.seed = dataset, seed

    def __getitem__(self, ticket: Ticket) -> Any:
        index, epoch, position = ticket
        seed_sample(self.seed, epoch, position)
        return self.dataset[index]


class _Tickets:
    """The batches of ``epochs``, but for the first ``skipped``."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
        self.epochs: Iterable[int] = ()
        self.skipped = 0

    def __iter__(self) -> Iterator[list[Ticket]]:
        return islice(self._every_batch(), self.skipped, None)

    def _every_batch(self) -> Iterator[list[Ticket]]:
        rank, world_size = get_dist_info()
        for epoch in self.epochs:
            if hasattr(self.batches.sampler, "set_epoch"):
                self.batches.sampler.set_epoch(epoch)
            # Samplers deal to the ranks in turn, so this is independent of their number.
            positions = count(rank, world_size)
            for batch in self.batches:
                yield [(index, epoch, next(positions)) for index in batch]


class StepLoader:
    """Yields the ``accumulation`` batches of each optimiser step as a list."""

    def __init__(self, loader: DataLoader, seed: int, accumulation: int) -> None:
        batches: Any = loader.batch_sampler
        self.dataset: Any = loader.dataset
        self.batch_sampler, self.accumulation = batches, accumulation
        self.batch_size: int = batches.batch_size
        #: What this process spent on the last step's batches. Workers load while it trains.
        self.loading_seconds = 0.0
        self._tickets = _Tickets(self.batch_sampler)
        self._loader = DataLoader(
            _SeededSamples(loader.dataset, seed),
            batch_sampler=self._tickets,
            **{option: getattr(loader, option) for option in _KEPT_OPTIONS},
        )

    @property
    def samples_per_step(self) -> int:
        """The batch that the optimiser sees: over all ranks, and accumulated."""
        return self.batch_size * get_dist_info()[1] * self.accumulation

    def __len__(self) -> int:
        return math.ceil(len(self.batch_sampler) / self.accumulation)

    def __iter__(self) -> Iterator[list[Any]]:
        return self.epoch(0)

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[list[Any]]:
        return self._steps([epoch], first_step)

    def endless(self, first_step: int = 0) -> Iterator[list[Any]]:
        return self._steps(count(), first_step)

    def _steps(self, epochs: Iterable[int], first_step: int) -> Iterator[list[Any]]:
        self._tickets.epochs, self._tickets.skipped = epochs, first_step * self.accumulation
        batches, start = iter(self._loader), time.perf_counter()
        while step := list(islice(batches, self.accumulation)):
            self.loading_seconds = 0 if self._loader.num_workers else time.perf_counter() - start
            yield step
            start = time.perf_counter()
