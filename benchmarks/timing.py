"""Captures and times work on the current GPU."""

import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

T = TypeVar("T")


class Effort(NamedTuple):
    """How long to measure."""

    warm_ups: int = 3
    samples: int = 7
    sample_seconds: float = 0.03


class Timing(NamedTuple):
    seconds: float  # the median, for one call
    spread: float  # (slowest - fastest) / median; smaller differences are noise


def capture(work: Callable[[], T]) -> tuple[torch.cuda.CUDAGraph, T]:
    """A graph of ``work``, and the tensors that each replay overwrites."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()  # fills the caches, which a capture cannot
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = work()
    graph.replay()
    return graph, results


def measure(work: Callable[[], object], effort: Effort) -> Timing:
    """The wall-clock time of ``work``, including the kernels that it leaves queued."""

    def sample(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    estimate = min((sample(1) for _ in range(effort.warm_ups)), default=math.inf)
    calls = max(1, math.ceil(effort.sample_seconds / estimate))
    times = [sample(calls) for _ in range(effort.samples)]
    median = statistics.median(times)
    return Timing(median, (max(times) - min(times)) / median)


def measure_replay(work: Callable[[], object], effort: Effort) -> Timing:
    """The time of ``work`` without that of Python and of the launches."""
    graph, _results = capture(work)
    return measure(graph.replay, effort)
