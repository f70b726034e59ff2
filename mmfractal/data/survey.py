"""Class counts, sizes and band statistics, which add up over samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmfractal.io.class_maps import IGNORED
from mmfractal.io.images import load_image

from .mask_labels import has_labels, load_labels
from .repeats import Mark, pixel_digest


@dataclass
class Survey:
    samples: int = 0
    unit: str = ""  # what ``counts`` counts
    counts: Counter[int] = field(default_factory=Counter)
    sizes: list[tuple[int, int]] = field(default_factory=list)  # the smallest and the largest
    #: Each (5, bands): count, sum, sum of squares, least and greatest. Adding leaves one.
    moments: list[np.ndarray] = field(default_factory=list)
    mask_labels: set[int] = field(default_factory=set)  # as the runner's own check sees them
    marks: list[Mark] = field(default_factory=list)  # each sample's file, and its pixels' hash

    def add(self, other: "Survey") -> None:
        self.samples, self.unit = self.samples + other.samples, other.unit
        self.mask_labels |= other.mask_labels
        if not other.sizes:  # it was not decoded
            return
        self.counts.update(other.counts)
        self.marks += other.marks
        sizes = sorted(self.sizes + other.sizes, key=lambda size: size[0] * size[1])
        self.sizes = [sizes[0], sizes[-1]]
        both = np.array(self.moments + other.moments)
        self.moments = [np.array([*both[:, :3].sum(0), both[:, 3].min(0), both[:, 4].max(0)])]

    def summary(self, classes: Sequence[str]) -> dict[str, Any]:
        if not self.samples:
            return {"readable": 0}
        counts = [(name, self.counts[label]) for label, name in enumerate(classes)]
        counts += [
            ("(ignored)" if label == IGNORED else str(label), count)
            for label, count in sorted(self.counts.items())
            if label >= len(classes)
        ]
        pixels, total, squares, low, high = self.moments[0]
        mean = total / pixels.clip(min=1)
        std = np.sqrt((squares / pixels.clip(min=1) - mean**2).clip(min=0))
        rows = {"mean": mean, "std": std, "min": low, "max": high}
        return {
            "readable": self.samples,
            "unit": self.unit,
            "classes": counts,
            "sizes": self.sizes,
            "bands": {
                name: [float(f"{value:.5g}") for value in np.where(pixels, row, 0)]
                for name, row in rows.items()
            },
        }


def survey_sample(dataset: Any, index: int) -> Survey:
    """Decode one sample. Raises ``UserError`` for a file that cannot be read.

    A data set may bring its own ``read_sample(info)``, which gives its images and its mask.
    """
    loading = next(iter(getattr(getattr(dataset, "pipeline", None), "transforms", ())), None)
    info = dataset.get_data_info(index) | {"image_range": getattr(loading, "image_range", None)}
    images, mask = getattr(dataset, "read_sample", _read_sample)(info)
    if mask is not None:
        unit, labels = "pixels", mask.ravel()
    elif "instances" in info:
        unit, labels = "objects", [o["bbox_label"] for o in info["instances"]]
    else:
        unit, labels = "images", np.ravel(info.get("gt_label", ()))
    counts = np.bincount(np.asarray(labels, int)).tolist()
    present = Counter({label: count for label, count in enumerate(counts) if count})
    moments = [_moments(image) for image in images]
    mark = str(info.get("img_path") or f"sample {index}"), pixel_digest(images)
    return Survey(1, unit, present, [images[0].shape[:2]], moments, marks=[mark])


def _read_sample(info: dict[str, Any]) -> tuple[list[np.ndarray], np.ndarray | None]:
    """The bands in RGB order, as a config's mean and std have them."""
    if (image := info.get("img")) is None:
        image = load_image(info["img_path"], info["image_range"])[..., ::-1]
    return [np.atleast_3d(image)], load_labels(info) if has_labels(info) else None


def _moments(image: np.ndarray) -> np.ndarray:
    """(H, W, bands) with NaN for no data -> (5, bands)."""
    columns = []
    for band in np.moveaxis(image, 2, 0):
        known = (band[~np.isnan(band)] if band.dtype.kind == "f" else band.ravel()).astype(float)
        extremes = known.min(initial=np.inf), known.max(initial=-np.inf)
        columns.append((known.size, known.sum(), np.einsum("i,i", known, known), *extremes))
    return np.array(columns).T
