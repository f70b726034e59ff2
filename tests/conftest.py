import gc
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


# The collector closes a loader's queues before the loader, which then waits for each worker.
torch.utils.data._utils.MP_STATUS_CHECK_INTERVAL = 0.5


@pytest.fixture(autouse=True)
def _collect_only_new_objects():
    """Every MMEngine data set runs the collector, which takes 0.4 s over all imported modules."""
    gc.collect()
    gc.freeze()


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
