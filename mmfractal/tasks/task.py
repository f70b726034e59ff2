"""What the commands ask of a task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from mmengine.registry import DATASETS
from torch import Tensor

from mmfractal.data.checks import check_sample_of, dataset_parts
from mmfractal.data.image_range import measure_image_range, spread_image_range
from mmfractal.data.splits import spread_hold_out
from mmfractal.data.survey import Survey, survey_sample
from mmfractal.engine.review import Review
from mmfractal.errors import UserError, build_errors
from mmfractal.io.pictures import viewable
from mmfractal.io.rasters import ArrayRaster
from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import dictionaries, split_datasets
from mmfractal.utils.reporting import plot_text

from . import recipes
from .backbones import fit_widths, swap_backbone
from .classifier import Classifier
from .dense_scorer import DenseScorer
from .framing import measure_framing, spell_out_crops
from .graph import Graph
from .image_files import predict_images
from .predictor import PICTURES, Predictor
from .toolbox_types import BACKBONES, LAYERS, LOSSES


def kinds_of(model: object) -> list[str]:
    """The names of its class and of that one's bases, the most particular first."""
    return [base.__name__ for base in type(model).__mro__]


@TASKS.register_module()
class Task:
    """One job, such as detection. Every member has a default, so a new task overrides few.

    This class itself serves the models that no task claims. They train, test and have their data
    checked, and the other commands refuse them.
    """

    #: The names of the model classes, or of their bases, that do this job. By name, so that finding
    #: a task imports no other task's toolbox.
    models: Sequence[str] = ("object",)
    #: The types that a checkpoint's own config may name. Building one must run no code of the file.
    trusted_types = f"""{LAYERS} {LOSSES} {BACKBONES} LoadImageFromFile LoadAnnotations Resize Pad
        FitSquare FractalMamba Vim TimmBackbone"""
    #: The toolbox of its configs, and the data sets and steps that replace that toolbox's own.
    scope = ""
    loading: Mapping[str, str] = MappingProxyType({})
    #: How many images of one place make one input, and what such inputs are called.
    dates, inputs_name = 1, "images"
    #: What ``predict`` runs on each image, and the folders that it writes into.
    predictor_class: type[Predictor] | None = None
    output_folders: Sequence[str] = (PICTURES,)
    #: Whether its checkpoints remember their ``imagery``, and how it was read.
    reads_scenes = False
    #: What ``test`` judges each prediction with, for the scores by class and the worst cases.
    review_class: type[Review] | None = None
    #: The score that a robustness study plots and averages.
    headline = ""
    #: Whether its head reads one vector for an image, and not maps.
    is_pooled = False

    # Configs

    def complete(self, config: Any, with_data: bool = True) -> None:
        """Settle what ``config`` leaves open: a recipe's values, its backbone, widths, classes."""
        spread_hold_out(config)
        if recipes.is_open(config):
            if (named := (config.get("recipe") or {}).get("classes")) is not None:
                # --cfg-options gives one name as itself, and digits as numbers.
                names = named if isinstance(named, list | tuple) else [named]
                config.recipe.classes = list(map(str, names))
            recipes.choose_backbone(config)
            values, fixed = recipes.candidates(config), dict(config.get("recipe") or {})
            recipes.check_numbers(fixed)
            if with_data and config.get("train_dataloader"):
                with build_errors("data set"):
                    values |= self.measure_data(config, values | fixed)
            recipes.choose(config, values)
            spell_out_crops(config)
        spread_image_range(config)
        if name := config.pop("backbone_name", None):
            swap_backbone(config, str(name), self.example_size(config) if self.is_pooled else None)
        elif isinstance(config.get("model"), dict):
            fit_widths(config.model)
        if with_data:
            with build_errors("data set"):
                self.adopt_data(config)
            measure_image_range(config)

    def measure_data(self, config: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        """A recipe's values that its training data decides, given the other ``values``."""
        settled = [
            {key: recipes.chosen(value, values) for key, value in data.items()}
            for data in split_datasets(config, "train")
        ]
        parts = [bare_dataset(data) for data in settled]
        framing = {"framing": measure_framing(parts)} if "framing" in values else {}
        return {"samples": sum(map(len, parts)), **framing}

    # Data

    def adopt_data(self, config: Any) -> None:
        """Write what the data decides, such as the classes, into ``config``."""

    def adopt_classes(self, config: Any, classes: Sequence[str]) -> None:
        """Make ``config.model`` one for the classes that a checkpoint names."""

    def fit_limits(self, config: Any, model: Any, dataset: Any) -> None:
        """Raise any limit of ``model``, and of its ``config``, that ``dataset`` exceeds."""

    def dataset_defaults(self, dataset: Mapping[str, Any], scope: str) -> dict[str, Any]:
        """The options that the type of a trusted config's data set implies, and a scorer needs."""
        return {}

    def check_sample(self, dataset: Any, sample: Mapping[str, Any]) -> set[int]:
        """Raise ``UserError`` for a missing or mismatched file. Returns the labels in its mask."""
        return check_sample_of(dataset, sample)

    def check_split(self, dataset: Any, split: str, labels: set[int], model: Any) -> None:
        """Raise ``UserError`` for a fault of a whole split, given all its masks' labels."""
        for part in dataset_parts(dataset):
            if hasattr(part, "check_split"):
                part.check_split(split, labels, model)

    def survey_sample(self, dataset: Any, index: int) -> Survey:
        """Check and decode one sample, for ``check-data``."""
        mask_labels = self.check_sample(dataset, dataset.get_data_info(index))
        return replace(survey_sample(dataset, index), mask_labels=mask_labels)

    def draw_sample(self, axes: Any, image: np.ndarray, sample: Any, names: Sequence[str]) -> None:
        """An augmented BGR (H, W, bands) image with its annotations, on Matplotlib's ``axes``."""
        axes.imshow(viewable(ArrayRaster(image[..., ::-1], "A sample")))
        axes.set_title(plot_text(Path(sample.get("img_path") or "").name[:50]))

    def draw_split(self, dataset: Any) -> Any:
        """A Matplotlib figure of where a training split and its held-out blocks lie, or None."""
        return None

    # Inputs and graphs

    def example_size(self, config: Any) -> tuple[int, int]:
        """The (height, width) at which operations are counted."""
        steps = list(dictionaries([d.get("pipeline") for d in split_datasets(config, "test")]))
        sizes = [step[key] for step in steps for key in ("scale", "crop_size") if key in step]
        last = sizes[-1] if sizes else 224
        return (last, last) if isinstance(last, int) else (last[1], last[0])

    def example_inputs(self, model: Any, size: tuple[int, int]) -> tuple[Tensor, Any]:
        """The ``inputs`` and ``data_samples`` of one call of ``model`` in its ``tensor`` mode."""
        channels = getattr(model.backbone, "in_channels", 3) * self.dates
        return torch.randn(1, channels, *size, generator=torch.Generator().manual_seed(0)), None

    def export_size(self, model: Any) -> tuple[int, int]:
        return 512, 512

    def graph(self, model: Any) -> Graph:
        return Graph(model, lambda model, images: {"logits": self.logits(model, images)})

    def logits(self, model: Any, images: Tensor) -> Tensor:
        """What an exported graph computes from normalised (b, dates * bands, H, W) images."""
        raise UserError(f"Of a {type(model).__name__}, only the --backbone can be exported.")

    # Results

    def predictor(
        self, model: Any, out: Path | None, score_threshold: float, pictures: bool
    ) -> Predictor:
        if self.predictor_class is None:
            raise UserError(f"predict does not know the task of a {type(model).__name__}.")
        return self.predictor_class(model, out, score_threshold, pictures)

    def predict(
        self,
        model: Any,
        inputs: Sequence[str | Path],
        out: Path,
        *,
        score_threshold: float,
        pictures: bool,
        **options: Any,
    ) -> list[dict[str, Any]]:
        """``mmfractal predict``. ``options`` are those of its other flags that were given."""
        predictor = self.predictor(model, out, score_threshold, pictures)
        predictor.configure(options)
        return predict_images(predictor, inputs)

    def predict_map(self, model: Any, dates: Sequence[Any], **options: Any) -> np.ndarray:
        """The (H, W) result for the scenes or arrays of one place at several ``dates``."""
        raise UserError(f"A {type(model).__name__} does not compare dates.")

    def describe(self, record: Mapping[str, Any], out: Path) -> str:
        """A line to print for one record of ``predict``, or an empty one."""
        return ""

    def review(self, dataset: Any) -> Review | None:
        return None if self.review_class is None else self.review_class(dataset)

    def merge_views(self, model: Any, views: Sequence[Any]) -> Any:
        """One output of ``model`` from those for a sample's views. The first is the plain one."""
        raise UserError("To test with --tta, the config needs tta_model and tta_pipeline.")

    def draw_test_results(self, config: Any, folder: Path) -> None:
        """Edit ``config`` so that testing draws each prediction into ``folder``."""
        raise UserError("--show-dir needs a toolbox's default_hooks.visualization in the config.")

    def scorer(self, name: str, model: Any) -> Classifier | DenseScorer:
        """What sweeps and robustness studies score the model through."""
        raise UserError(f"{name} holds a {type(model).__name__}, which only `test` can score.")


def bare_dataset(options: Mapping[str, Any], **changes: Any) -> Any:
    """The data set of a config, without its pipeline."""
    return DATASETS.build({**options, "pipeline": [], **changes})


def picture_hook(config: Any) -> dict[str, Any]:
    """The config's hook that can draw predictions. Each toolbox's has its own switches."""
    return config.get("default_hooks", {}).get("visualization") or {}
