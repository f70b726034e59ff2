"""FractalMamba++ Tiny beside ConvNeXt-T and Swin-T, as classifiers under bfloat16 autocast."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from mmfractal.nn import FractalMamba

from .timing import Effort, measure, measure_replay

_CLASSES = 1000
TINY, PEER = "FractalMamba++ Tiny", "ConvNeXt-T"
#: (batch, side of the image)
SIZES = ((32, 224), (4, 1024))


class Classifier(nn.Module):
    def __init__(self, arch: str | Mapping[str, Any] = "tiny") -> None:
        super().__init__()
        self.backbone = FractalMamba(arch, out_indices=-1)
        self.head = nn.Linear(self.backbone.out_channels[0], _CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images)[0].mean((2, 3)))


Builders = Mapping[str, Callable[[], nn.Module]]
MODELS: Builders = {
    PEER: lambda: torchvision.models.convnext_tiny(stochastic_depth_prob=0.0),
    "Swin-T": lambda: torchvision.models.SwinTransformer(
        [4, 4], 96, [2, 2, 6, 2], [3, 6, 12, 24], [7, 7], stochastic_depth_prob=0.0
    ),
    TINY: Classifier,
}


class Workload:
    """A model, and a batch of random images to infer or train on."""

    def __init__(self, model: nn.Module, batch: int, side: int, device: torch.device) -> None:
        self.model = model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.images = torch.randn(batch, side, side, 3, device=device).permute(0, 3, 1, 2)
        self.labels = torch.randint(_CLASSES, (batch,), device=device)
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def _logits(self) -> Tensor:
        # A graph must not capture autocast's cache of weights, which is freed afterwards.
        with torch.autocast(self.images.device.type, torch.bfloat16, cache_enabled=False):
            return self.model(self.images)

    @torch.no_grad()
    def infer(self) -> Tensor:
        return self._logits()

    def train(self) -> None:
        self.optimizer.zero_grad()
        F.cross_entropy(self._logits().float(), self.labels).backward()
        self.optimizer.step()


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
            row = _measure(Workload(build(), batch, side, device), effort)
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
