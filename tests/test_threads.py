import os
import subprocess
import sys

import pytest

# OpenMP prints what it has read. The missing config ends the command once PyTorch is imported.
COMMAND = [sys.executable, "-m", "mmfractal", "train", "missing.py"]


@pytest.mark.skipif(sys.platform != "linux", reason="other builds of PyTorch use another OpenMP")
@pytest.mark.parametrize(
    ("given", "spins"),
    [({}, 3000), pytest.param({"OMP_WAIT_POLICY": "passive"}, 0, marks=pytest.mark.slow)],
)
def test_training_spins_briefly_unless_the_user_has_chosen(given, spins):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GOMP_", "OMP_WAIT"))}
    environment = inherited | given | {"OMP_DISPLAY_ENV": "verbose"}
    result = subprocess.run(COMMAND, env=environment, capture_output=True, text=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in result.stderr


def test_a_thread_that_outlives_the_main_one_can_start_a_helper():
    script = """
import threading
from mmfractal.utils.threads import run_in_new_thread
def serve():
    threading.main_thread().join()
    run_in_new_thread(print, "served")
threading.Thread(target=serve).start()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "served\n"
