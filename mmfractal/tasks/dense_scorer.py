"""Scoring a model one sample at a time: at another size, or on pixels that a study has changed."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from statistics import median_low
from typing import Any

import mmcv
import numpy as np
import torch

from mmfractal.data.checks import check_sample
from mmfractal.data.copies import file_digest, image_files, unseen
from mmfractal.data.image_range import common_image_range
from mmfractal.data.loading import observe_all, quietly
from mmfractal.data.splits import evenly
from mmfractal.errors import UserError, build_errors, model_faults
from mmfractal.io.folders import existing_data
from mmfractal.io.images import image_size, load_image
from mmfractal.registry import DATASETS, METRICS, TASKS

from .predictor import Predictor
from .resizing import longer_side, with_longer_side

Info = dict[str, Any]
_IMAGES_MEASURED = 64


class DenseScorer(ABC):
    """For one model. Its scores are those of the registered ``metric``, as ``test`` gives them."""

    metric: str
    #: The two scores of a sweep. It plots the first.
    columns: tuple[str, str]
    #: Whether a size is that of a tile, and not the longer side that an image is resized to.
    is_tiled = False
    #: How many images ``load`` gives.
    dates = 1
    #: The shifted data sets that exist for the task.
    shifts: Sequence[str] = ()

    def __init__(self, name: str, model: Any) -> None:
        self.name, self.model, self.layout = name, model, model.cfg.get("test_data") or {}
        #: For data without splits. With digests, all is read, and what was trained on is dropped.
        self.hold_out_by = "nothing" if model.trained_on else "files"
        self.classes = list(model.dataset_meta.get("classes") or ())
        if not self.classes:
            raise UserError(f"{name} does not name its classes, so they cannot meet the data's.")

    @cached_property
    def predictor(self) -> Predictor:
        return TASKS.of(self.model).predictor(self.model, None, 0.0, False)

    @abstractmethod
    def samples(self, root: Path, is_shifted: bool = False) -> list[Info]:
        """Of the test split under ``root``. Each has an ``img_path``."""

    def prepare(self, samples: Sequence[Info]) -> None:  # noqa: B027
        """Fit the model to the whole split, or refuse that, as ``test`` does."""

    def own_size(self, samples: Sequence[Info]) -> int:
        """The size at which ``test`` runs the usual one of those."""
        sizes = (image_size(info["img_path"]) for info in evenly(list(samples), _IMAGES_MEASURED))
        return median_low(longer_side(self.model.cfg.test_pipeline, *size) for size in sizes)

    def at_size(
        self, samples: Sequence[Info], size: int, scale: float
    ) -> tuple["DenseScorer", Sequence[Info]]:
        """A scorer for one cell of a sweep, and its samples. Only tiles have a ``scale``."""
        model = copy.copy(self.model)  # which shares the weights
        model.cfg = copy.deepcopy(model.cfg)
        model.cfg.test_pipeline = with_longer_side(model.cfg.test_pipeline, size)
        return type(self)(self.name, model), samples

    def check(self, info: Info) -> None:
        check_sample(info, len(self.classes))

    @staticmethod
    def load(info: Info) -> tuple[list[np.ndarray], Any]:
        """An image for each date, and the truth. A photo is uint8 RGB, and a scene float32."""
        return [mmcv.bgr2rgb(load_image(info["img_path"], info.get("image_range")))], None

    @abstractmethod
    def result(self, images: list[np.ndarray], truth: Any, info: Info) -> dict[str, Any]:
        """The prediction and the truth, as the data sample that the metric reads."""

    @torch.inference_mode()
    def checked_output(self, batch: dict[str, Any]) -> Any:
        """A segmentor's, for a batch of one."""
        [output] = self.model.test_step(batch)
        if not output.seg_logits.data.isfinite().all():
            raise UserError("the logits are not finite")
        return output

    def observe(self, images: list[np.ndarray], truth: Any, info: Info) -> list[Any]:
        """What one sample adds to the metric's results."""
        metric = self.build_metric()
        metric.process(None, [self.result(images, truth, info)])
        return metric.results

    def score(self, total: list[Any], samples: Sequence[Info]) -> dict[str, float]:
        """In percent."""
        with quietly():
            return self.build_metric().compute_metrics(total)

    def build_metric(self, **options: Any) -> Any:
        with quietly():
            metric = METRICS.build({"type": self.metric, **options})
        metric.dataset_meta = {"classes": self.classes}
        return metric

    def infos(self, kind: str, root: Path, keys: Sequence[str], **options: Any) -> list[Info]:
        """The samples of the data set ``kind``, with those ``keys`` of the model's own layout."""
        stored = {key: self.layout[key] for key in keys if key in self.layout}
        return infos_of({"type": kind, "data_root": str(root), **stored, **options})


def infos_of(config: dict[str, Any]) -> list[Info]:
    """The samples of that data set. Each also holds the ``dataset`` itself."""
    with build_errors("data set"):
        dataset = DATASETS.build(config)
    return [dataset.get_data_info(index) | {"dataset": dataset} for index in range(len(dataset))]


def fair_samples(
    scorers: Sequence[DenseScorer], root: str | Path, limit: int | None, is_shifted: bool = False
) -> list[Info]:
    """Those of the test split that none of the models was trained on, checked."""
    # One without digests knows only its held-out fifth.
    reader = min(scorers, key=lambda scorer: bool(scorer.model.trained_on))
    samples = reader.samples(existing_data(root), is_shifted)
    trained = frozenset().union(*(scorer.model.trained_on for scorer in scorers))
    if not (samples := [samples[i] for i in unseen(list(map(image_files, samples)), trained)]):
        raise UserError(f"{root} has no samples.")
    for scorer in scorers:
        if _ground(scorer) != _ground(reader):
            raise UserError(
                f"{scorer.name} and {reader.name} did not hold out the same ground, so no scene is "
                f"known to be fair for both. Study each by itself."
            )
        scorer.prepare(samples)
    for info in (samples := evenly(samples, limit)):
        reader.check(info)
    image_range = common_image_range(scorer.model for scorer in scorers)
    return [{**info, "image_range": image_range} for info in samples]


def _ground(scorer: DenseScorer) -> Any:
    return ((scorer.model.cfg.get("imagery") or {}).get("scenes") or {}).get("held_out")


def labels_in(samples: Sequence[Info]) -> list[Any]:
    """What changes when a mask, a polygon or an object of theirs does."""
    return [
        (
            sample.get("seg_map_path") and file_digest(sample["seg_map_path"]),
            sample["dataset"].census(sample) if "window" in sample else sample.get("outlines"),
            getattr(sample.get("truth"), "objects", None),
        )
        for sample in samples
    ]


def score_all(
    scorers: Sequence[DenseScorer],
    samples: Sequence[Info],
    title: str,
    workers: int,
    load: Callable[[Info], Any] | None = None,
) -> list[dict[str, float]]:
    """Each model's scores. ``load`` takes the place of the scorers' own."""

    def observe(loaded: tuple[int, list[np.ndarray], Any]) -> list[list[Any]]:
        (index, images, truth), seen = loaded, []
        for scorer in scorers:
            with model_faults(scorer.name):
                seen.append(scorer.observe(images, truth, samples[index]))
        return seen

    load_one = partial(_load_numbered, load or scorers[0].load, samples)
    seen = observe_all(load_one, observe, range(len(samples)), title, workers)
    totals = ([part for sample in own for part in sample] for own in zip(*seen, strict=True))
    return [
        {name: float(value) for name, value in scorer.score(total, samples).items()}
        for scorer, total in zip(scorers, totals, strict=True)
    ]


def _load_numbered(load: Callable[[Info], Any], samples: Sequence[Info], index: int) -> Any:
    return index, *load(samples[index])


def class_map_result(predicted: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Two (H, W) maps, as MMSegmentation's metrics read them."""
    maps = {"pred_sem_seg": predicted, "gt_sem_seg": truth}
    return {name: {"data": torch.from_numpy(labels).long()[None]} for name, labels in maps.items()}
