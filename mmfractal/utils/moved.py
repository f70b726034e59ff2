"""Keeps the import paths of release 0.1.0 working. New code imports from the present ones."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: Each former module, and the modules that now hold what it held.
_HOMES = {
    "apis.change_prediction": "tasks.change.prediction tasks.change.scenes",
    "apis.change_regions": "tasks.scenes.regions",
    "apis.change_scenes": "tasks.change.scenes",
    "apis.classifiers": "tasks.classifier tasks.classification.classifiers",
    "apis.prediction": "tasks.image_files tasks.outputs",
    "apis.predictors": "tasks.predictor tasks.task tasks.classification.task tasks.detection "
    "tasks.saliency tasks.segmentation",
    "config_tree": "utils.config_tree",
    "datasets.binary_masks": "io.binary_masks",
    "datasets.change": "datasets.change.dataset",
    "datasets.class_maps": "io.class_maps datasets.segmentation.labels",
    "datasets.classification": "datasets.classification.folder",
    "datasets.imagenet": "utils.imagenet checkpoints.toolbox_tables",
    "datasets.images": "io.images io.failures io.folders io.lists datasets.splits",
    "datasets.pair_layouts": "datasets.change.layouts",
    "datasets.pair_transforms": "datasets.change.transforms",
    "datasets.pairs": "datasets.change.pairs",
    "datasets.rasters": "io.rasters",
    "datasets.segmentation": "datasets.segmentation.folder",
    "datasets.splits": "io.folders io.lists",
    "datasets.transforms": "datasets.segmentation.labels",
    "devices": "utils.devices",
    "engine.change_hook": "tasks.change.hook",
    "engine.classes": "tasks.classification.classes",
    "evaluation.change_pictures": "io.pictures",
    "files": "utils.files",
    "limits": "utils.limits",
    "models.change_decoder": "models.change.decoder",
    "models.change_detector": "models.change.detector",
    "models.change_loss": "models.change.loss",
    "models.multi_scale": "models.classification.multi_scale",
    "models.pgnet": "models.saliency.pgnet",
    "models.pgnet_decoder": "models.saliency.decoder",
    "models.saliency_losses": "models.saliency.losses",
    "reporting": "utils.reporting",
    "robustness.attacks": "models.classification.attacks",
    "robustness.dense_tasks": "tasks.change.scorer tasks.detection tasks.segmentation",
    "robustness.protocol": "utils.seeds",
    "robustness.trades": "models.classification.trades",
    "shipped": "utils.shipped",
    "tasks.change.regions": "tasks.scenes.regions",
}
_RENAMED = {
    "apis.predictors.Classification": "ClassPredictor",
    "apis.predictors.Detection": "ObjectPredictor",
    "apis.predictors.Saliency": "SaliencyPredictor",
    "apis.predictors.Segmentation": "ClassMapPredictor",
    "robustness.dense_tasks.Change": "ChangeScorer",
    "robustness.dense_tasks.DenseTask": "DenseScorer",
    "robustness.dense_tasks.Detection": "BoxScorer",
    "robustness.dense_tasks.Segmentation": "ClassMapScorer",
}


def _place_of(module: str, name: str) -> tuple[ModuleType, str]:
    former = module.removeprefix("mmfractal.")
    present = _RENAMED.get(f"{former}.{name}", name)
    for home in () if name.startswith("__") else _HOMES[former].split():
        if hasattr(found := import_module(f"mmfractal.{home}"), present):
            return found, present
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def moved_names(module: str) -> Callable[[str], Any]:
    """The ``__getattr__`` of a module that still exists, but has lost names."""
    return lambda name: getattr(*_place_of(module, name))


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(*_place_of(self.__name__, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(*_place_of(self.__name__, name), value)


class _Finder:
    """Is asked last, so only for modules that have no file."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        loader: Any = self
        return ModuleSpec(name, loader) if package == "mmfractal" and module in _HOMES else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _FormerModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def serve_former_modules() -> None:
    sys.meta_path.append(_Finder())
