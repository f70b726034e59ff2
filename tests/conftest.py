import logging
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

pytest_plugins = ["tests.runs", "tests.timm_offline"]

# MMEngine's loggers outlive a test, and with it the captured stream that they write to.
logging.raiseExceptions = False

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data subsets and reference vectors, which cannot be redistributed."""
    folder = os.environ.get("MMFRACTAL_SHARED")
    if not folder:
        pytest.skip("MMFRACTAL_SHARED is not set")
    return Path(folder).resolve()
