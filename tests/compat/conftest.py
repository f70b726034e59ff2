import os
import shutil

import pytest

from ..commands import ROOT


@pytest.fixture(autouse=True)
def _hook_of_the_checkout(tmp_path_factory, monkeypatch):
    """New processes find it before the installed copy, which may be older."""
    folder = tmp_path_factory.mktemp("hook")
    shutil.copy(ROOT / "mmfractal/compat/autoload.py", folder / "_mmfractal_autoload.py")
    monkeypatch.setenv("PYTHONPATH", f"{folder}{os.pathsep}{ROOT}")
