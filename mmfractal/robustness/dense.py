"""Corrupted and shifted data for the dense tasks."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import all_gather_object

from mmfractal.data.copies import image_files, unseen
from mmfractal.data.image_range import common_image_range
from mmfractal.data.loading import load_own_share
from mmfractal.data.splits import evenly
from mmfractal.errors import UserError, listing
from mmfractal.io.folders import existing_data, existing_folder, subfolders
from mmfractal.tasks.dense_scorer import DenseScorer, Info
from mmfractal.utils.seeds import seed_for

from . import corruptions
from .protocol import CORRUPTIONS, Protocol
from .results import Outcome, Row

DENSE_TESTS = ("clean", "corruptions", "shift")
_COMMON_CORRUPTIONS = CORRUPTIONS[:15]
_CORRUPTED_DATES = {"": (0,), "before": (0,), "after": (1,), "both": (0, 1)}


@dataclass(frozen=True)
class DensePass:
    test: str
    setting: str
    samples: Sequence[Info]
    corrupt: Callable[[np.ndarray, int], np.ndarray] | None = None
    dates: str = ""

    @property
    def key(self) -> str:
        return f"{self.test} {self.setting}".strip()


def _load_sample(
    job: DensePass, load: Callable[[Info], Any], seed: int, index: int
) -> tuple[list[np.ndarray], Any, Info]:
    images, truth = load(info := job.samples[index])
    if job.corrupt:
        for date in _CORRUPTED_DATES[job.dates]:
            images[date] = job.corrupt(
                images[date], seed_for(seed, info["img_path"], job.key, date)
            )
    return images, truth, info


@dataclass
class DenseStudy:
    """Plans and runs the passes of models that share a task and its classes."""

    tasks: Sequence[DenseScorer]
    protocol: Protocol
    limit: int | None
    seed: int
    workers: int

    def __post_init__(self) -> None:
        for task in self.tasks:
            if task.classes != self.tasks[0].classes:
                raise UserError(f"{task.name} has other classes than {self.tasks[0].name}.")

    def samples(self, root: str | Path, is_shifted: bool = False) -> list[Info]:
        # One without digests knows only its held-out fifth.
        reader = min(self.tasks, key=lambda task: bool(task.model.trained_on))
        samples = reader.samples(existing_data(root), is_shifted)
        trained = frozenset().union(*(task.model.trained_on for task in self.tasks))
        fair = unseen(list(map(image_files, samples)), trained)
        samples = evenly([samples[index] for index in fair], self.limit)
        if not samples:
            raise UserError(f"{root} has no samples.")
        for info in samples:
            self.tasks[0].check(info)
        image_range = common_image_range(task.model for task in self.tasks)
        return [{**info, "image_range": image_range} for info in samples]

    def plan(
        self,
        tests: Sequence[str],
        samples: Sequence[Info],
        shifts: Mapping[str, str | Path],
        corrupted: str | Path | None,
    ) -> list[DensePass]:
        passes = [DensePass("clean", "", samples)]
        passes += self._corruptions(samples, corrupted) if "corruptions" in tests else ()
        passes += self._shifts(shifts) if "shift" in tests else ()
        return passes

    def _corruptions(self, samples: Sequence[Info], root: str | Path | None) -> Iterator[DensePass]:
        protocol = self.protocol
        dates = protocol.dates if self.tasks[0].dates == 2 and not root else [""]
        names = protocol.corruptions or _COMMON_CORRUPTIONS
        for date, name, severity in product(dates, names, protocol.severities):
            setting = f"{name}{date and f' dates={date}'} severity={severity}"
            if root:
                released = self.samples(corruptions.released_folder(root, name, severity))
                yield DensePass("corruptions", setting, released)
                continue
            corruptions.corruption_library()
            jpeg = protocol.jpeg_round_trip
            corrupt = partial(corruptions.corrupt, name=name, severity=severity, jpeg=jpeg)
            yield DensePass("corruptions", setting, samples, corrupt, date)

    def _shifts(self, shifts: Mapping[str, str | Path]) -> Iterator[DensePass]:
        if not (known := self.tasks[0].shifts):
            raise UserError(f"There are no shifted sets for the task of {self.tasks[0].name}.")
        if not shifts or shifts.keys() - known:
            raise UserError(f"Give --shift with {listing(f'{name}=DIR' for name in known)}.")
        for kind, folder in shifts.items():
            root = existing_folder(folder, "Correct it in --shift.")
            parts = [name for name in subfolders(root) if (root / name / "annotations").is_dir()]
            if not parts:
                raise UserError(
                    f"{root} should hold a folder for each domain, with its annotations."
                )
            for part in parts:
                yield DensePass("shift", f"{kind}/{part}", self.samples(root / part, True))

    def run(self, job: DensePass, title: str) -> Outcome:
        load = partial(_load_sample, job, self.tasks[0].load, self.seed)
        totals: dict[str, Any] = {}
        examples: dict[tuple[str, str], np.ndarray] = {}
        for images, truth, info in load_own_share(
            load, range(len(job.samples)), title, self.workers
        ):
            examples.setdefault((job.test, job.setting), np.hstack(images))
            for task in self.tasks:
                seen = task.observe(images, truth, info)
                totals[task.name] = (
                    operator.iadd(totals[task.name], seen) if task.name in totals else seen
                )
        ranks, rows = all_gather_object(totals), []
        for task in self.tasks:
            total = reduce(operator.add, (part[task.name] for part in ranks if part))
            for metric, value in task.score(total, job.samples).items():
                rows.append(
                    Row(task.name, job.test, job.setting, metric, float(value), len(job.samples))
                )
        return Outcome(rows, examples)
