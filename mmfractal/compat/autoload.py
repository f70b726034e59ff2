"""The start-up hook: lets the toolboxes' own scripts get as far as a config's ``custom_imports``.

They import mmcv's operators, and resolve the config's bases, before that. So setup.py installs a
copy of this file as a top-level module, and a ``.pth`` file that calls ``install`` at start-up.
``MMFRACTAL_AUTOLOAD=0`` turns that off.

Every program of the environment runs this. So it acts only when a package is really imported, and
only where the program would otherwise crash.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

_PACKAGES = ("mmengine", "mmcv", "mmdet", "mmpretrain", "mmseg")
#: Before each of these is imported, call this function of this file of compat/.
_RESCUES = {
    **dict.fromkeys(_PACKAGES, ("toolboxes", "adapt_toolbox_imports")),
    "mmcv.ops": ("mmcv_ops", "install_operator_stand_ins"),
}
#: A second name for the folder compat/. Importing it by its own would apply every adaptation.
_ALIAS = "_mmfractal_compat"
_called: set[tuple[str, str]] = set()


def _find_without_hook(name: str, path: list[str] | None) -> ModuleSpec | None:
    finders = (f for f in sys.meta_path if f is not _TRIGGER and hasattr(f, "find_spec"))
    return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)


def _rescue(file: str, function: str) -> None:
    ours = _find_without_hook("mmfractal", None)
    if (file, function) in _called or not (ours and ours.origin):
        return
    _called.add((file, function))
    folder = sys.modules.setdefault(_ALIAS, ModuleType(_ALIAS))
    folder.__path__ = [os.path.join(os.path.dirname(ours.origin), "compat")]
    getattr(import_module(f"{_ALIAS}.{file}"), function)()


class _RescuingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _rescue(*_RESCUES[self.name])
        # The rescue may have added a finder for this very package, so look it up again.
        spec = _find_without_hook(self.name, [os.path.dirname(os.path.dirname(self.path))])
        execute = spec.loader.exec_module if spec and spec.loader else super().exec_module
        execute(module)


class _Trigger:
    """Leaves the work to the loader, since a finder is also asked by programs that only look."""

    def find_spec(
        self, name: str, path: list[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in _RESCUES or _RESCUES[name] in _called or "mmfractal.compat" in sys.modules:
            return None
        spec = _find_without_hook(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _RescuingLoader(name, spec.loader.path)
        return spec


_TRIGGER = _Trigger()


def install() -> None:
    if os.environ.get("MMFRACTAL_AUTOLOAD") != "0" and _TRIGGER not in sys.meta_path:
        sys.meta_path.insert(0, _TRIGGER)  # type: ignore[arg-type]
