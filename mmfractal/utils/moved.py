"""Keeps the import paths of release 0.1.0 working. New code imports from the present ones."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

#: Each former module, and the modules that now hold what it held.
_HOMES = {
    "config_tree": "utils.config_tree",
    "datasets.binary_masks": "io.binary_masks",
    "datasets.change": "datasets.change.dataset",
    "datasets.class_maps": "io.class_maps datasets.segmentation.labels",
    "datasets.classification": "datasets.classification.folder",
    "datasets.imagenet": "datasets.classification.imagenet",
    "datasets.images": "io.images io.failures io.folders io.lists datasets.splits",
    "datasets.pair_layouts": "datasets.change.layouts",
    "datasets.pair_transforms": "datasets.change.transforms",
    "datasets.pairs": "datasets.change.pairs",
    "datasets.rasters": "io.rasters",
    "datasets.segmentation": "datasets.segmentation.folder",
    "devices": "utils.devices",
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
    "robustness.trades": "models.classification.trades",
    "shipped": "utils.shipped",
    "datasets.splits": "io.folders io.lists",
    "datasets.transforms": "datasets.segmentation.labels",
    "evaluation.change_pictures": "io.pictures",
    "robustness.protocol": "utils.seeds",
}


def _home_of(module: str, name: str) -> ModuleType:
    homes = () if name.startswith("__") else _HOMES[module.removeprefix("mmfractal.")].split()
    for home in homes:
        if hasattr(found := import_module(f"mmfractal.{home}"), name):
            return found
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def moved_names(module: str) -> Callable[[str], Any]:
    """The ``__getattr__`` of a module that still exists, but has lost names."""
    return lambda name: getattr(_home_of(module, name), name)


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(_home_of(self.__name__, name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__"):
            super().__setattr__(name, value)
        else:
            setattr(_home_of(self.__name__, name), name, value)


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
