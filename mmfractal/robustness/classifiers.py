"""Running classifiers over perturbed images, and counting what they get right."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import mmcv
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms import functional as pictures

from mmfractal.data.image_range import common_image_range
from mmfractal.data.loading import in_batches, observe_all
from mmfractal.errors import UserError
from mmfractal.io.images import ImageRange, load_image
from mmfractal.tasks.classifier import Classifier
from mmfractal.utils.seeds import seed_for

from .results import Outcome, Row

Sample = tuple[str, tuple[int, ...]]  # the path, and its label in each model


class View(NamedTuple):
    """One perturbed form of a batch, and the rows that it counts towards."""

    test: str
    setting: str
    images: Tensor  # (b, 3, H, W), RGB from 0 to 1
    models: Sequence[int] | None = None  # by default, all
    classes: Sequence[Sequence[int]] | None = None  # each model's labels to choose among
    dropped: Tensor | None = None  # bool (b, 1, H, W), for the metric `area`
    change: Tensor | None = None  # for the metric `linf`


#: From a batch's images, its (b, models) labels and its seeds.
Views = Callable[[Tensor, Tensor, list[int]], Iterator[View]]


@dataclass(frozen=True)
class Pass:
    """One pass over ``samples``: the unit that is saved, and not repeated.

    ``prepare(image, seed)`` perturbs a uint8 RGB crop in a worker, and ``views`` works on batches.
    """

    key: str
    samples: Sequence[Sample]
    views: Views
    prepare: Callable[[np.ndarray, int], np.ndarray] | None = None
    runs: int = 1
    interpolation: str = "bicubic"
    is_cropped: bool = False


def plain_view(test: str, setting: str) -> Views:
    return lambda images, labels, seeds: iter([View(test, setting, images)])


def logits_of(classifier: Classifier, images: Tensor) -> Tensor:
    """Normalisation comes last, so that dropped pixels are black and epsilon is in pixel units."""
    return classifier.logits(255 * images.flip(1))


def load_crop(
    path: str,
    size: int,
    interpolation: str,
    is_cropped: bool = False,
    image_range: ImageRange | None = None,
) -> np.ndarray:
    """uint8 RGB (size, size, 3): the centre, after resizing the short side to 256/224 of that."""
    image = Image.fromarray(mmcv.bgr2rgb(load_image(path, image_range)))
    short_side = size if is_cropped else size * 256 // 224
    resized = pictures.resize(image, short_side, pictures.InterpolationMode(interpolation))
    return np.array(pictures.center_crop(resized, size))


def _load_batch(
    crop: Callable[[str], np.ndarray],
    prepare: Callable[[np.ndarray, int], np.ndarray] | None,
    batch: Sequence[tuple[Sample, int]],
) -> tuple[Tensor, Tensor, list[int]]:
    """Samples and their seeds -> uint8 (b, 3, size, size), labels (b, models), and the seeds."""
    images = (prepare(crop(path), seed) if prepare else crop(path) for (path, _), seed in batch)
    pixels = torch.stack([torch.tensor(image).permute(2, 0, 1) for image in images])
    return pixels, torch.tensor([labels for (_, labels), _ in batch]), [seed for _, seed in batch]


@dataclass
class ClassifierStudy:
    classifiers: Sequence[Classifier]
    size: int
    seed: int
    batch_size: int
    workers: int
    device: str | torch.device

    def run(self, job: Pass, title: str) -> Outcome:
        batches = [
            [(sample, seed_for(self.seed, sample[0], job.key, run)) for sample in batch]
            for run, batch in product(range(job.runs), in_batches(job.samples, self.batch_size))
        ]
        crop = partial(
            load_crop,
            size=self.size,
            interpolation=job.interpolation,
            is_cropped=job.is_cropped,
            image_range=common_image_range(c.model for c in self.classifiers),
        )
        examples: dict[tuple[str, str], np.ndarray] = {}

        def observe(batch: tuple[Tensor, Tensor, list[int]]) -> tuple[Mapping, Mapping]:
            pixels, labels, seeds = batch
            images, labels = pixels.to(self.device) / 255, labels.to(self.device)
            sums, peaks = Counter[tuple[str, ...]](), dict[tuple[str, ...], float]()
            for view in job.views(images, labels, seeds):
                first = (255 * view.images[0]).round().byte().permute(1, 2, 0)
                examples.setdefault((view.test, view.setting), first.cpu().numpy())
                self._count(view, labels, sums, peaks)
            return sums, peaks

        load = partial(_load_batch, crop, job.prepare)
        seen = observe_all(load, observe, batches, title, self.workers)
        return Outcome(self._rows(seen, len(job.samples), job.runs), examples)

    @torch.no_grad()
    def _count(self, view: View, labels: Tensor, sums: Any, peaks: Any) -> None:
        for index in view.models or range(len(self.classifiers)):
            classifier = self.classifiers[index]
            cell = classifier.name, view.test, view.setting
            logits = logits_of(classifier, view.images)
            if not logits.isfinite().all():
                raise UserError(
                    f"{classifier.name} gives non-finite logits in {view.test} {view.setting}."
                )
            scored = {"top1": logits}
            if view.classes:
                mask = logits.new_full(logits.shape[1:], -torch.inf)
                mask[list(view.classes[index])] = 0
                scored = {"top1": logits + mask, "top1_unmasked": logits}
            for metric, scores in scored.items():
                sums[(*cell, metric)] += classifier.hits(scores, labels[:, index])
            if view.dropped is not None:
                sums[(*cell, "area")] += int(view.dropped.sum())
            if view.change is not None:
                reached = 255 * view.change.abs().max().item()
                peaks[(*cell, "linf")] = max(peaks.get((*cell, "linf"), 0), reached)

    def _rows(self, seen: Sequence[tuple[Mapping, Mapping]], images: int, runs: int) -> list[Row]:
        values: dict[Any, float] = {}
        for key in seen[0][0]:
            total = images * runs * (self.size**2 if key[3] == "area" else 1)
            values[key] = 100 * sum(sums.get(key, 0) for sums, _ in seen) / total
        for key in seen[0][1]:
            values[key] = max(peaks.get(key, 0) for _, peaks in seen)
        return [Row._make((*key, value, images)) for key, value in values.items()]
