"""FractalMamba++ Tiny beside ConvNeXt-T and Swin-T, as classifiers under bfloat16 autocast."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from mmfractal.benchmark.timing import Effort, measure, measure_replay
from mmfractal.benchmark.workloads import PEERS, Builders, Classifier, Workload

TINY, PEER = "FractalMamba++ Tiny", "ConvNeXt-T"
#: (batch, side of the image)
SIZES = ((32, 224), (4, 1024))
MODELS: Builders = {**PEERS, TINY: Classifier}


def _measure(workload: Workload, effort: Effort) -> dict[str, Any]:
    batch, device = len(workload.images), workload.images.device
    workload.model.eval()
    eager, replayed = measure(workload.infer, effort), measure_replay(workload.infer, effort)
    workload.model.train()
    torch.cuda.reset_peak_memory_stats(device)
    step = measure(workload.train, effort)
    return {
        "images_per_second": batch / eager.seconds,
        "images_per_second_replayed": batch / replayed.seconds,
        "training_step_ms": 1e3 * step.seconds,
        "training_gigabytes": torch.cuda.max_memory_allocated(device) / 1e9,
        "spread": max(eager.spread, replayed.spread, step.spread),
    }


def benchmark_models(
    device: torch.device,
    effort: Effort,
    sizes: Sequence[tuple[int, int]] = SIZES,
    models: Builders = MODELS,
) -> Iterator[dict[str, Any]]:
    """One row for each size and model, with its ratios to the first model at that size."""
    for batch, side in sizes:
        peer = None
        for name, build in models.items():
            row = _measure(Workload(build(), batch, side, device, torch.bfloat16), effort)
            torch.cuda.empty_cache()
            peer = peer or row
            row["throughput_over_peer"] = row["images_per_second"] / peer["images_per_second"]
            row["training_step_over_peer"] = row["training_step_ms"] / peer["training_step_ms"]
            if name == TINY and (batch, side) == SIZES[0]:
                row["targets_met"] = {
                    "above 1,916 images/s": row["images_per_second"] > 1916,
                    f"training step within 1.5x of {PEER}": row["training_step_over_peer"] <= 1.5,
                }
            yield {"name": f"{name}, {batch} x {side}x{side}", **row}


def profile_kernels(workload: Workload, count: int = 25) -> Iterator[dict[str, Any]]:
    """The kernels that take longest in inference and in a training step: where to tune."""
    on_gpu = workload.images.is_cuda
    place = torch.autograd.DeviceType.CUDA if on_gpu else torch.autograd.DeviceType.CPU
    for name, work in (("inference", workload.infer), ("training step", workload.train)):
        work()
        with torch.profiler.profile() as profile:
            work()
            torch.cuda.synchronize()
        microseconds = {
            event.key: event.self_device_time_total if on_gpu else event.self_cpu_time_total
            for event in profile.key_averages()
            if event.device_type == place and not event.key.startswith("Optimizer.")
        }
        slowest = sorted(microseconds.items(), key=lambda item: -item[1])[:count]
        yield {"name": name, "total_us": sum(microseconds.values()), "kernels_us": dict(slowest)}
