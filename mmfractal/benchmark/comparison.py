"""Timing several models in turn, so that a busy moment costs them all alike."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import torch

from mmfractal.errors import UserError
from mmfractal.nn import prepared_weights
from mmfractal.nn.backbone import resolve_arch
from mmfractal.ops import using_backend

from . import onnx_runtime
from .memory import peak_bytes
from .timing import Effort, Timing, capture, sample_in_turn
from .workloads import PEERS, Builders, TimedClassifier, Workload, peer_builder

#: In one batch: 128 images of 1024 pixels a side.
MAX_PIXELS = 2**27
_SMALLEST_SIDE = 32
#: Before the name of an arch or a peer, it means that model in ONNX Runtime.
ONNX_PREFIX = "onnx:"
OUR_NAME = "FractalMamba++"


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
    precisions: tuple[str, ...] = ("float32",)

    def builders(self, side: int = 224) -> Builders:
        builders = {name: peer_builder(name.removeprefix(ONNX_PREFIX), side) for name in self.peers}
        for name in self.archs:
            resolve_arch(arch := name.removeprefix(ONNX_PREFIX))
            label = f"{name.removesuffix(arch)}{OUR_NAME} {arch}"
            builders[label] = partial(TimedClassifier, arch, self.with_cp)
        return builders


class Measurement(NamedTuple):
    """A ratio of times is the median of the rounds' own. Memory is known only in PyTorch."""

    model: str
    mode: str
    batch: int
    side: int
    milliseconds: float
    spread: float  # (slowest - fastest) / median
    images_per_second: float
    time_ratio: float  # to the first model
    peak_megabytes: float | None
    working_megabytes: float | None  # the peak, less weights, images and the optimiser's moments
    memory_ratio: float | None  # to the first model
    precision: str = "float32"
    fastest_peer: str | None = None  # of those in float32 or at this precision
    fastest_peer_ratio: float | None = None


def check_case(case: Case) -> None:
    if case.side < _SMALLEST_SIDE or case.batch * case.side**2 > MAX_PIXELS:
        raise UserError(
            f"Cannot benchmark {case.batch}x{case.side}: a side has at least {_SMALLEST_SIDE} "
            f"pixels, and a batch at most {MAX_PIXELS:,}."
        )


class _Contender(NamedTuple):
    """A model in one runtime, at one precision."""

    name: str
    precision: str
    work: Callable[[], object]
    load: Workload | None = None  # in PyTorch

    @property
    def label(self) -> str:
        return self.name if self.precision == "float32" else f"{self.name} in {self.precision}"

    def prepared(self) -> AbstractContextManager[None]:
        return prepared_weights(self.load.model, self.precision) if self.load else nullcontext()

    def megabytes(self) -> tuple[float, float] | tuple[None, None]:
        """The peak, and its working part."""
        if self.load is None:
            return None, None
        with self.prepared():  # anew, so that the copy of the weights counts
            working = peak_bytes(self.work, self.load.images.device)
        return (self.load.resident_bytes() + working) / 1e6, working / 1e6


def _contenders(case: Case, settings: Settings, models: Builders) -> Iterator[_Contender]:
    """Only inference runs in ONNX Runtime or in int8, and a peer has int8 only in ONNX Runtime."""
    device, dtype = torch.device(settings.device), getattr(torch, settings.dtype)
    training = case.mode == "training"
    for name, build in models.items():
        if not name.startswith(ONNX_PREFIX):
            is_plain = training or name in settings.peers
            for precision in ("float32",) if is_plain else settings.precisions:
                load = Workload(build().train(training), case.batch, case.side, device, dtype)
                if settings.compile:
                    load.model.compile()
                yield _Contender(name, precision, load.train if training else load.infer, load)
        elif not training:
            graph = onnx_runtime.exported(build(), case.side)
            for precision in settings.precisions:
                shape = case.batch, 3, case.side, case.side
                yield _Contender(name, precision, onnx_runtime.inference(graph, precision, shape))


def _median_ratio(times: Sequence[float], others: Sequence[float]) -> float:
    return statistics.median(a / b for a, b in zip(times, others, strict=True))


def compare(
    case: Case, settings: Settings, models: Builders | None = None
) -> Iterator[Measurement]:
    """Of each of ``models``, which by default are those of ``settings``, at each precision."""
    check_case(case)
    device = torch.device(settings.device)
    if settings.compile:
        torch.compiler.reset()
    contenders = list(_contenders(case, settings, models or settings.builders(case.side)))
    with using_backend(settings.backend), ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))  # a graph captures the current one
        for contender in contenders:
            stack.enter_context(contender.prepared())
        works = [capture(c.work)[0].replay if settings.graphs else c.work for c in contenders]
        times = sample_in_turn(works, Effort(1 + settings.compile, settings.rounds, 0.2), device)
    with using_backend(settings.backend):
        memory = [contender.megabytes() for contender in contenders]
    timed = list(zip(contenders, times, strict=True))
    for (contender, own), (peak, working) in zip(timed, memory, strict=True):
        seconds, spread = Timing.of(own)
        speed = 1e3 * seconds, spread, case.batch / seconds, _median_ratio(own, times[0])
        sizes = peak, working, peak / memory[0][0] if peak and memory[0][0] else None
        ratios = {
            peer.label: _median_ratio(own, others)
            for peer, others in timed
            if peer.name in settings.peers and peer.precision in ("float32", contender.precision)
        }
        fastest = max(ratios.items(), key=itemgetter(1), default=(None, None))
        yield Measurement(contender.label, *case, *speed, *sizes, contender.precision, *fastest)
