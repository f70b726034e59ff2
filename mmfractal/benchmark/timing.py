"""Times work, also as the replay of a CUDA graph."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import torch

T = TypeVar("T")
# Two ticks of the slowest clock with which a system counts processor time.
_IDLE_SECONDS = 0.02


class Effort(NamedTuple):
    """How long to measure."""

    warm_ups: int = 3
    samples: int = 7
    sample_seconds: float = 0.03


class Timing(NamedTuple):
    seconds: float  # the median, for one call
    spread: float  # (slowest - fastest) / median; smaller differences are noise

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        median = statistics.median(samples)
        return cls(median, (max(samples) - min(samples)) / median)


def capture(work: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
    """A graph of ``work``, and the tensors that each replay overwrites."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # fills the caches, which a capture cannot
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = work()
    graph.replay()
    return graph, results


def _wait_for_idle_threads() -> None:
    """A pool's threads spin for a while after their work, and would slow the next pool's."""
    for _ in range(50):  # with OMP_WAIT_POLICY=active they never rest
        before = time.process_time()
        time.sleep(_IDLE_SECONDS)
        if time.process_time() - before < _IDLE_SECONDS / 10:
            return


def sample_in_turn(
    works: Sequence[Callable[[], object]], effort: Effort, device: torch.device
) -> list[list[float]]:
    """The seconds for one call of each work, in each round. They include its queued kernels."""
    wait = partial(torch.cuda.synchronize, device) if device.type == "cuda" else lambda: None
    settle = wait if device.type == "cuda" else _wait_for_idle_threads

    def sample(work: Callable[[], object], calls: int) -> float:
        settle()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return (time.perf_counter() - start) / calls

    def enough_calls(work: Callable[[], object]) -> int:
        estimate = min((sample(work, 1) for _ in range(effort.warm_ups)), default=math.inf)
        return max(1, math.ceil(effort.sample_seconds / estimate))

    calls, times = [enough_calls(work) for work in works], [list[float]() for _ in works]
    for turn in range(effort.samples):
        # Every other round is reversed, so that no model always inherits another's caches.
        for index in sorted(range(len(works)), reverse=turn % 2 == 1):
            times[index].append(sample(works[index], calls[index]))
    return times


def measure(work: Callable[[], object], effort: Effort) -> Timing:
    """On the current GPU."""
    return Timing.of(sample_in_turn([work], effort, torch.device("cuda"))[0])


def measure_replay(work: Callable[[], object], effort: Effort) -> Timing:
    """The time of ``work`` without that of Python and of the launches."""
    graph, _results = capture(work)
    return measure(graph.replay, effort)
