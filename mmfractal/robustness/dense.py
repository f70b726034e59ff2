"""Corrupted and shifted data for the dense tasks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mmfractal.errors import UserError, listing
from mmfractal.io.folders import existing_folder, subfolders
from mmfractal.tasks.dense_scorer import DenseScorer, Info, fair_samples, score_all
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
    job: DensePass, load: Callable[[Info], Any], seed: int, info: Info
) -> tuple[list[np.ndarray], Any]:
    images, truth = load(info)
    images = [_as_photo(image, info) for image in images]
    if job.corrupt:
        height, width = images[0].shape[:2]  # a window at a scene's edge may be a sliver
        padding = [(0, max(corruptions.MIN_SIDE - side, 0)) for side in (height, width)]
        for date in _CORRUPTED_DATES[job.dates]:
            padded = np.pad(images[date], [*padding, (0, 0)], "symmetric")
            own_seed = seed_for(seed, info["img_path"], job.key, date)
            images[date] = job.corrupt(padded, own_seed)[:height, :width]
    return images, truth


def _as_photo(image: np.ndarray, info: Info) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    image = np.nan_to_num(image)  # those pixels are not scored
    if image.shape[2] != 3 or (image != image.round().clip(0, 255)).any():
        raise UserError(f"Corruptions are defined for 8-bit RGB, which {info['img_path']} is not.")
    return image.astype(np.uint8)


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
        return fair_samples(self.tasks, root, self.limit, is_shifted)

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
        scores = score_all(self.tasks, job.samples, title, self.workers, load)
        rows = [
            Row(task.name, job.test, job.setting, metric, value, len(job.samples))
            for task, own in zip(self.tasks, scores, strict=True)
            for metric, value in own.items()
        ]
        return Outcome(rows, {(job.test, job.setting): np.hstack(load(job.samples[0])[0])})
