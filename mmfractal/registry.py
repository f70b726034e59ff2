"""MMEngine registries. Any toolbox's config reaches their entries as ``mmfractal.Name``."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

from . import compat  # noqa: F401

# isort: split
from mmengine import registry as root

#: The module that registers each type, so that a toolbox is imported only when a config needs it.
_homes: dict[str, str] = {}


def register_lazily(package: str, **modules: str) -> None:
    """Name the types, separated by spaces, that each of these modules of ``package`` registers."""
    for module, names in modules.items():
        _homes.update(dict.fromkeys(names.split(), f"{package}.{module}"))


class _Registry(root.Registry):
    def __init__(self, parent: Any, location: str = __name__) -> None:
        super().__init__(parent.name, parent=parent, scope="mmfractal", locations=[location])

    def get(self, key: str) -> Any:
        name = key.removeprefix("mmfractal.")
        self.import_from_location()
        if name not in self.module_dict:
            if name not in _homes:
                TASKS.import_from_location()
            if name in _homes:
                import_module(_homes[name])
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


MODELS = _Registry(root.MODELS, "mmfractal.models")
DATASETS = _Registry(root.DATASETS)
TRANSFORMS = _Registry(root.TRANSFORMS)
METRICS = _Registry(root.METRICS)
OPTIMIZERS = _Registry(root.OPTIMIZERS)
HOOKS = _Registry(root.HOOKS)
RUNNERS = _Registry(root.RUNNERS, "mmfractal.engine")
TASKS = _Tasks("task", scope="mmfractal", locations=["mmfractal.tasks"])

register_lazily("mmfractal.tasks", framing="FitSquare")
register_lazily("mmfractal.models", timm_backbone="TimmBackbone")
register_lazily(
    "mmfractal.data",
    dots="Dots",
    mask_labels="LoadClassMap",
    transforms="LoadImageFromFile RandomScale",
)
register_lazily(
    "mmfractal.distillation",
    distiller="Distiller Agreement",
    images="UnlabelledImages",
    soap="Soap",
)


def model_class(name: Any) -> Any:
    """What a config's ``type`` names, in whichever toolbox it was registered, or ``None``."""
    if not isinstance(name, str):
        return name
    registered = (toolbox.module_dict.get(name) for toolbox in root.MODELS.children.values())
    return MODELS.get(name) or next(filter(None, registered), None)
