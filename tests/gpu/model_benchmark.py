"""``mmfractal benchmark`` of Tiny beside ConvNeXt-T under bfloat16 autocast, with its targets."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from mmfractal.benchmark.comparison import Case, Measurement, Settings, compare
from mmfractal.benchmark.workloads import Builders, Workload
from mmfractal.nn import prepared_weights

PEER = "ConvNeXt-T"
#: A case, and how its ``Settings`` differ.
Run = tuple[Case, dict[str, Any]]

_INFER_128, _INFER_32 = Case("inference", 128, 224), Case("inference", 32, 224)
_TRAIN_128, _TRAIN_32 = Case("training", 128, 224), Case("training", 32, 224)
HEADLINE: Sequence[Run] = (
    *((case, {}) for case in (_INFER_128, _INFER_32, _TRAIN_128, _TRAIN_32)),
    *((case, {"graphs": True}) for case in (_INFER_128, _INFER_32)),
)
WITH_SWIN: Sequence[Run] = [
    (case, {"peers": (PEER, "Swin-T")})
    for case in (_INFER_32, Case("inference", 4, 1024), Case("training", 4, 1024))
]
COMPILED: Sequence[Run] = [(_INFER_128, {"compile": True})]


def _targets(case: Case, tiny: Measurement) -> dict[str, bool]:
    if case == _INFER_128:
        return {"above 7,200 images/s": tiny.images_per_second > 7200}
    if case == _INFER_32:
        return {"above 1,916 images/s": tiny.images_per_second > 1916}
    if case in (_TRAIN_128, _TRAIN_32):
        return {f"training step within 1.5x of {PEER}": tiny.time_ratio <= 1.5}
    return {}


def benchmark_models(
    device: torch.device, runs: Sequence[Run], rounds: int = 5, models: Builders | None = None
) -> Iterator[dict[str, Any]]:
    """One row for each run and model. The ratios are to the first model, and the last is ours."""
    for case, options in runs:
        common: dict[str, Any] = {
            "peers": (PEER,),
            "device": str(device),
            "dtype": "bfloat16",
            "rounds": rounds,
        }
        results = list(compare(case, Settings(**common | options), models))
        torch.cuda.empty_cache()
        manner = "".join(f", {name}" for name, value in options.items() if value is True)
        for result in results:
            name = f"{result.model}, {case.mode} {case.batch}x{case.side}{manner}"
            targets = _targets(case, result) if result is results[-1] else {}
            yield {"name": name, **result._asdict(), "targets_met": targets}


def profile_kernels(workload: Workload, count: int = 25) -> Iterator[dict[str, Any]]:
    """The kernels that take longest in inference and in a training step: where to tune."""
    on_gpu = workload.images.is_cuda
    place = torch.autograd.DeviceType.CUDA if on_gpu else torch.autograd.DeviceType.CPU
    for name, work in (("inference", workload.infer), ("training step", workload.train)):
        workload.model.train(name != "inference")
        with prepared_weights(workload.model):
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
