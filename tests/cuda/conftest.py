import os

import pytest

from tests.gpu.emulation import build_emulated_library, emulated_kernel
from tests.gpu.run import DETERMINISTIC_CUBLAS

os.environ.update(DETERMINISTIC_CUBLAS)


@pytest.fixture(scope="session")
def emulated_library(tmp_path_factory):
    return build_emulated_library(tmp_path_factory.mktemp("emulator"))


@pytest.fixture
def kernel(emulated_library):
    with emulated_kernel(emulated_library) as kernel:
        yield kernel
