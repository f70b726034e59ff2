"""Timing several models in turn, so that a busy moment costs them all alike."""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch

from mmfractal.errors import UserError
from mmfractal.nn import prepared_weights
from mmfractal.nn.backbone import resolve_arch
from mmfractal.ops import using_backend

from .memory import peak_bytes
from .timing import Effort, Timing, capture, sample_in_turn
from .workloads import PEERS, Builders, TimedClassifier, Workload, peer_builder

#: In one batch: 128 images of 1024 pixels a side.
MAX_PIXELS = 2**27
_SMALLEST_SIDE = 32


class Case(NamedTuple):
    mode: str  # inference or training
    batch: int
    side: int


@dataclass(frozen=True)
class Settings:
    archs: tuple[str, ...] = ("tiny",)
    peers: tuple[str, ...] = tuple(PEERS)
    device: str = "cpu"
    dtype: str = "float32"
    backend: str = "auto"
    compile: bool = False
    with_cp: bool = False
    rounds: int = 7
    graphs: bool = False

    def builders(self, side: int = 224) -> Builders:
        for arch in self.archs:
            resolve_arch(arch)
        ours = {
            f"FractalMamba++ {a}": partial(TimedClassifier, a, self.with_cp) for a in self.archs
        }
        return {name: peer_builder(name, side) for name in self.peers} | ours


class Measurement(NamedTuple):
    """The ratios are to the first model. That of time is the median of the rounds' own ratios."""

    model: str
    mode: str
    batch: int
    side: int
    milliseconds: float
    spread: float  # (slowest - fastest) / median
    images_per_second: float
    time_ratio: float
    peak_megabytes: float
    working_megabytes: float  # the peak, less weights, images and the optimiser's moments
    memory_ratio: float


def check_case(case: Case) -> None:
    if case.side < _SMALLEST_SIDE or case.batch * case.side**2 > MAX_PIXELS:
        raise UserError(
            f"Cannot benchmark {case.batch}x{case.side}: a side has at least {_SMALLEST_SIDE} "
            f"pixels, and a batch at most {MAX_PIXELS:,}."
        )


def compare(
    case: Case, settings: Settings, models: Builders | None = None
) -> Iterator[Measurement]:
    """One measurement for each of ``models``, which by default are those of ``settings``."""
    check_case(case)
    device, dtype = torch.device(settings.device), getattr(torch, settings.dtype)
    training = case.mode == "training"
    workloads = {
        name: Workload(build().train(training), case.batch, case.side, device, dtype)
        for name, build in (models or settings.builders(case.side)).items()
    }
    if settings.compile:
        torch.compiler.reset()
        for workload in workloads.values():
            workload.model.compile()
    works = [load.train if training else load.infer for load in workloads.values()]
    with using_backend(settings.backend), ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))  # a graph captures the current one
        for load in workloads.values():
            stack.enter_context(prepared_weights(load.model))
        timed = [capture(work)[0].replay for work in works] if settings.graphs else works
        times = sample_in_turn(timed, Effort(1 + settings.compile, settings.rounds, 0.2), device)
    working = []
    for load, work in zip(workloads.values(), works, strict=True):
        # Prepared anew, so that the copy of the weights counts.
        with using_backend(settings.backend), prepared_weights(load.model):
            working.append(peak_bytes(work, device) / 1e6)
    peaks = [w.resident_bytes() / 1e6 + m for w, m in zip(workloads.values(), working, strict=True)]
    for index, name in enumerate(workloads):
        seconds, spread = Timing.of(times[index])
        ratio = statistics.median(a / b for a, b in zip(times[index], times[0], strict=True))
        speed = 1e3 * seconds, spread, case.batch / seconds, ratio
        yield Measurement(
            name, *case, *speed, peaks[index], working[index], peaks[index] / peaks[0]
        )
