"""Applies ``mmfractal.compat`` when a program first imports an OpenMMLab package.

The toolboxes' scripts import mmcv's operators, and resolve a config's bases, before they reach its
``custom_imports``. So setup.py installs a copy of this file as a top-level module, and a ``.pth``
file that calls ``install`` at start-up. ``MMFRACTAL_AUTOLOAD=0`` turns that off.
"""

import os
import sys

_PACKAGES = ("mmengine", "mmcv", "mmdet", "mmpretrain", "mmseg")


class _Trigger:
    """A finder that finds nothing itself."""

    has_fired = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if self.has_fired or name not in _PACKAGES:
            return None
        self.has_fired = True
        from importlib import import_module, util

        if util.find_spec("mmfractal"):
            import_module("mmfractal.compat")
        return util.find_spec(name)


def install() -> None:
    if os.environ.get("MMFRACTAL_AUTOLOAD") != "0":
        sys.meta_path.insert(0, _Trigger())  # type: ignore[arg-type]
