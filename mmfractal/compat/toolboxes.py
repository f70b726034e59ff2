"""Adapts each OpenMMLab module as it is imported."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from .anchors import keep_anchors_wide
from .config_prefix import add_config_prefix
from .grammar_cache import rebuild_unfinished_grammars
from .pickled_logs import allow_pickled_logs

# The toolboxes raise these about their own code and defaults.
_UNACTIONABLE_WARNINGS = (
    "pkg_resources is deprecated",
    "``build_loss`` would be deprecated",
    "Default ``avg_non_ignore`` is False",
    "The draw is False",
    "Warning: The (bbox|polygon) is out of bounds",
    "The shape of value will convert",
)


@contextmanager
def _mmcv_2_2_accepted() -> Iterator[None]:
    """mmdet and mmseg assert mmcv < 2.2.0 on import, yet work with 2.2."""
    import mmcv

    version = mmcv.__version__
    if version.startswith("2.2."):
        mmcv.__version__ = "2.1.0"
    try:
        yield
    finally:
        mmcv.__version__ = version


@contextmanager
def _without_multimodal_models() -> Iterator[None]:
    """mmpretrain's multimodal models raise TypeError on import with transformers 5."""
    from mmpretrain.utils import dependency

    if dependency.satisfy_requirement("transformers>=5.0.0rc0"):
        dependency.WITH_MULTIMODAL = False
    yield


_ADAPTATIONS: dict[str, Callable[[], AbstractContextManager[None]]] = {
    "mmdet": _mmcv_2_2_accepted,
    "mmseg": _mmcv_2_2_accepted,
    "mmpretrain.models": _without_multimodal_models,
}
# These are applied after the import, so also to a module that is there already.
_ADDITIONS: dict[str, Callable[[ModuleType], None]] = {
    "mmengine.config.config": add_config_prefix,
    "mmengine.runner.checkpoint": allow_pickled_logs,
    "mmdet.models.task_modules.prior_generators.anchor_generator": keep_anchors_wide,
    "yapf_third_party._ylib2to3.pgen2.driver": rebuild_unfinished_grammars,
}


class _AdaptingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with _ADAPTATIONS.get(self.name, nullcontext)():
            super().exec_module(module)
        if self.name in _ADDITIONS:
            _ADDITIONS[self.name](module)


class _AdaptingFinder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in _ADAPTATIONS and fullname not in _ADDITIONS:
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec is None or spec.origin is None:
            return None
        spec.loader = _AdaptingLoader(fullname, spec.origin)
        return spec


def adapt_toolbox_imports() -> None:
    for message in _UNACTIONABLE_WARNINGS:
        warnings.filterwarnings("ignore", message)
    for name in _ADDITIONS.keys() & sys.modules.keys():
        _ADDITIONS[name](sys.modules[name])
    sys.meta_path.insert(0, _AdaptingFinder())
