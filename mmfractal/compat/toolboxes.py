"""Adapts each OpenMMLab module as it is imported, where it would otherwise crash.

The start-up hook runs this file in any program, so neither it nor its imports may name the package
``mmfractal.compat``, whose import applies everything. Other adaptations go in additions.py.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from .rescues import add_config_prefix, allow_pickled_logs, rebuild_unfinished_grammars

#: By a module's name, the function that changes it once it has been imported.
Patches = dict[str, Callable[[ModuleType], None]]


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
_RESCUES: Patches = {
    "mmengine.config.config": add_config_prefix,
    "mmengine.runner.checkpoint": allow_pickled_logs,
    "yapf_third_party._ylib2to3.pgen2.driver": rebuild_unfinished_grammars,
}
_patches: Patches = {}


def _patch(name: str, module: ModuleType) -> None:
    _patches[name](module)
    # The start-up hook runs its own copy of this file, so the mark is kept on the module.
    vars(module)["_patched_by_mmfractal"] = True


class _AdaptingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with _ADAPTATIONS.get(self.name, nullcontext)():
            super().exec_module(module)
        if self.name in _patches:
            _patch(self.name, module)


class _AdaptingFinder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in _ADAPTATIONS and fullname not in _patches:
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec is None or spec.origin is None:
            return None
        spec.loader = _AdaptingLoader(fullname, spec.origin)
        return spec


def patch_after_import(patches: Patches) -> None:
    """A module that has been imported already is patched now. Each module takes one patch."""
    _patches.update(patches)
    for name in patches.keys() & sys.modules.keys():
        if "_patched_by_mmfractal" not in vars(sys.modules[name]):
            _patch(name, sys.modules[name])


def adapt_toolbox_imports() -> None:
    patch_after_import(_RESCUES)
    sys.meta_path.insert(0, _AdaptingFinder())
