"""Classifiers of any origin behind one interface, and labelled images for them."""

import copy
import hashlib
import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.logging import print_log
from torch import Tensor, nn

from mmfractal.data.checks import describe_sources
from mmfractal.data.copies import unseen
from mmfractal.errors import UserError, build_errors, listing
from mmfractal.io.failures import read_errors
from mmfractal.io.folders import existing_data, split_named, subfolders
from mmfractal.registry import METRICS
from mmfractal.utils.imagenet import STANDARD_PIPELINE as STANDARD_PIPELINE
from mmfractal.utils.sources import EDITED

from .predictor import unlabelled_pipeline
from .resizing import scaled, size_options


class Classifier(ABC):
    """``meta`` holds ``classes`` and ``folders`` as far as they are known."""

    #: The two scores of a sweep.
    columns = ("top1", "top5")
    name: str
    model: nn.Module
    meta: dict[str, Any]
    class_count: int
    steps: list[dict[str, Any]]
    #: The digests of its training samples, and the data root of those, as far as they are known.
    trained_on: frozenset[int] = frozenset()
    own_data: str | None = None
    splits_train = False
    #: The options with which that was read.
    own_layout: Mapping[str, Any] = {}

    @abstractmethod
    def logits(self, images: Tensor) -> Tensor:
        """(b, 3, H, W) from 0 to 255 in BGR order, as the pipeline gives them -> (b, classes)."""

    @staticmethod
    def hits(logits: Tensor, labels: Tensor, top: int = 1) -> int:
        """How many of (b,) labels are among the ``top`` best of (b, classes) logits."""
        ranks = (min(top, logits.shape[1]),)
        [[percent]] = METRICS.get("mmpretrain.Accuracy").calculate(logits, labels, ranks, (None,))
        return round(percent.item() * len(labels) / 100)

    def at_size(self, side: int) -> "Classifier":
        """This classifier, ready for images of that side.

        timm's transformers resample their positions, always from those they were trained with.
        """
        modules = self.model.named_modules()
        names = (
            n for n, m in modules if hasattr(m, "set_input_size") and hasattr(m, "num_classes")
        )
        if (name := next(names, None)) is None:
            return self
        resized: Any = copy.deepcopy(self)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            resized.model.get_submodule(name).set_input_size(img_size=(side, side))
        return resized

    def pipeline(self, side: int) -> Compose:
        """Its test pipeline, scaled so that it gives (3, side, side) images."""
        steps = scaled(self.steps, side, self.trained_size())
        return unlabelled_pipeline(Config({"test_pipeline": steps, "default_scope": "mmpretrain"}))

    def fingerprint(self) -> str:
        return f"{weights_digest(self.model)}{self.steps}"

    def trained_size(self) -> int:
        if not (sized := size_options(self.steps)):
            raise UserError(f"The test pipeline of {self.name} has no resize or crop to scale.")
        last, key = sized[-1]
        return last[key] if isinstance(last[key], int) else min(last[key])

    def samples(
        self, data: str | Path, ann_file: str | Path | None = None
    ) -> list[tuple[str, int]]:
        """The path of each image of ``data``, or of its ``val``, and its label in this model."""
        folder = existing_data(data).absolute()
        listed = str(Path(ann_file).expanduser().absolute()) if ann_file else ""
        chosen = _chosen_images(listed) if listed.lower().endswith(".json") else None
        with build_errors("data set"):
            dataset = self._dataset(folder, listed if chosen is None else "", bool(ann_file))
        print_log(describe_sources({"scoring": dataset}), logger="current")
        if len(dataset.CLASSES) != self.class_count:
            raise UserError(
                f"{self.name} has {self.class_count} classes and does not name them, but {folder} "
                f"has {len(dataset.CLASSES)}. List the labels with --ann-file."
            )
        infos = map(dataset.get_data_info, range(len(dataset)))
        samples = [(info["img_path"], info["gt_label"]) for info in infos]
        samples = [samples[i] for i in unseen([sample[:1] for sample in samples], self.trained_on)]
        if chosen is None:
            return samples
        # By name alone, so that the list also serves a flat folder with meta/val.txt.
        by_name = {Path(sample[0]).name: sample for sample in samples}
        by_name |= {"/".join(Path(sample[0]).parts[-2:]): sample for sample in samples}
        found = [by_name.get(name) or by_name.get(Path(name).name) for name in chosen]
        if missing := [name for name, sample in zip(chosen, found, strict=True) if not sample]:
            raise UserError(f"{folder} lacks images that {listed} lists: {listing(missing)}.")
        return [sample for sample in found if sample]

    def _dataset(self, root: Path, listed: str, is_selection: bool) -> Any:
        from .classification.folder import ImageFolder

        # A list need not use the last label of a model that has no names.
        numbers = {"classes": [str(n) for n in range(self.class_count)]} if listed else {}
        meta = self.meta or numbers
        is_own = self.own_data and Path(self.own_data).expanduser().resolve() == root.resolve()
        # Without digests, only the held-out images of its own unsplit data are known to be fair.
        holds_out = is_own and not is_selection and not self.trained_on
        options: dict[str, Any] = dict(self.own_layout) if is_own else {}
        options |= {"metainfo": meta, "hold_out_by": "files" if holds_out else "nothing"}
        if listed and root.is_dir() and "val" not in map(split_named, subfolders(root)):
            return ImageFolder(str(root.parent), root.name, listed, **options)
        splits_train = self.splits_train or not holds_out
        return ImageFolder(str(root), "val", listed, splits_train=splits_train, **options)


def _chosen_images(path: str) -> list[str]:
    """Of an ``image_list.json``: ``<wnid>/<file>`` names under the key ``images``."""
    with read_errors(path, "image list"):
        names = [name.replace("\\", "/") for name in json.loads(Path(path).read_bytes())["images"]]
    if not names:
        raise UserError(f"{path} lists no images.")
    return names


def weights_digest(model: nn.Module) -> str:
    """Also of the layers' options, some of which no tensor shows, and of edits to their code."""
    digest = hashlib.sha256("".join([repr(model), *EDITED.values()]).encode())
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
