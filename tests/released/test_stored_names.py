"""The names that users' checkpoints, configs and exported programs hold."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmfractal import registry

RELEASED = json.loads(Path(__file__).with_name("stored_names.json").read_text())


def test_registered_types_are_still_ours():
    for kind, names in RELEASED["types"].items():
        for name in names:
            assert getattr(registry, kind).get(name).__module__.startswith("mmfractal."), name


@pytest.mark.slow
@pytest.mark.parametrize("kind", RELEASED["types"])
def test_registered_names_resolve_in_a_new_process(kind):
    """There, no other import has registered them. Each is asked for before its neighbours."""
    code = f"""
import os, sys
from mmfractal.registry import {kind}
for name in sys.argv[1:]:
    if os.fork() == 0:
        os._exit({kind}.get(name) is None)
    assert os.wait()[1] == 0, name
"""
    subprocess.run([sys.executable, "-c", code, *RELEASED["types"][kind]], check=True)


def test_operators_keep_their_schemas():
    import mmfractal.nn  # noqa: F401  (registers them)

    assert set(RELEASED["operators"].values()) <= set(map(str, torch._C._jit_get_all_schemas()))
