"""MMEngine registries. Any toolbox's config reaches their entries as ``mmfractal.Name``."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import resolve_name
from typing import Any

from . import compat  # noqa: F401

# isort: split
from mmengine import registry as root


class _Registry(root.Registry):
    """Imports a toolbox only when an entry that builds on it is asked for.

    ``homes`` maps a module, relative to ``location``, to the names that it registers.
    """

    def __init__(self, parent: Any, location: str, homes: Mapping[str, str] | None = None) -> None:
        super().__init__(parent.name, parent=parent, scope="mmfractal", locations=[location])
        self._home_of = {
            name: resolve_name(f".{module}", location)
            for module, names in (homes or {}).items()
            for name in names.split()
        }

    def get(self, key: str) -> Any:
        if home := self._home_of.get(key.removeprefix("mmfractal.")):
            import_module(home)
        return super().get(key)


class _Tasks(root.Registry):
    """The subclasses of ``mmfractal.tasks.Task``, and the one place that picks among them."""

    def every(self) -> list[Any]:
        self.import_from_location()
        return [task() for task in self.module_dict.values()]

    def of(self, model: object) -> Any:
        """The task of a model, or of its class: the one that names its most particular base."""
        claims = {name: task for task in self.every() for name in task.models}
        bases = (model if isinstance(model, type) else type(model)).__mro__
        return next(claims[base.__name__] for base in bases if base.__name__ in claims)

    def of_config(self, config: Any) -> Any:
        """The task of the model that a trusted config describes, without building it."""
        model = config.get("model")
        if not isinstance(model, Mapping):
            return self.of(model)
        kind, scope = model.get("type"), model.get("_scope_") or config.get("default_scope")
        with root.MODELS.switch_scope_and_registry(scope) as models:
            return self.of(models.get(kind) if isinstance(kind, str) else kind)


MODELS = _Registry(
    root.MODELS,
    "mmfractal.models",
    {
        "backbones.timm_backbone": "TimmBackbone",
        "change.decoder": "ChangeDecoder",
        "change.detector": "SiameseSegmentor PairPreprocessor",
        "change.loss": "ChangeLoss",
        "classification.multi_scale": "MultiScalePreprocessor",
        "saliency.pgnet": "PGNet",
        "scene_preprocessor": "ScenePreprocessor",
        "classification.trades": "TradesClassifier",
    },
)
DATASETS = _Registry(
    root.DATASETS,
    "mmfractal.datasets",
    {
        "change.dataset": "ChangeDataset",
        "classification.folder": "ImageFolder",
        "detection": "CocoDataset ObjectDataset",
        "dots": "Dots",
        "saliency": "SaliencyDataset",
        "scenes.change": "ChangeScenes OSCD",
        "scenes.land_cover": "LandCoverScenes",
        "segmentation.export": "SegmentationExport",
        "segmentation.folder": "SegmentationFolder ADE20K",
    },
)
TRANSFORMS = _Registry(
    root.TRANSFORMS,
    "mmfractal.datasets",
    {
        "change.transforms": "LoadPair RandomQuarterTurn JitterDates PackPair",
        "saliency": "LoadSaliencyMask RandomTrim",
        "scenes.transforms": "LoadWindow",
        "segmentation.labels": "LoadClassMap",
        "transforms": "LoadImageFromFile RandomScale",
    },
)
METRICS = _Registry(root.METRICS, "mmfractal.evaluation", {"coco_metric": "CocoMetric"})
HOOKS = _Registry(
    root.HOOKS,
    "mmfractal.engine",
    {
        ".tasks.change.hook": "ChangeVisualizationHook",
        ".tasks.scenes.hook": "LandCoverVisualizationHook",
    },
)
RUNNERS = _Registry(root.RUNNERS, "mmfractal.engine")
TASKS = _Tasks("task", scope="mmfractal", locations=["mmfractal.tasks"])
