"""The suite and the checks of ``make gpu-check``, for a pytest run on a machine with a GPU."""

import pytest
import torch

from tests.gpu import suite
from tests.gpu.checks import CHECKS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
GPU = torch.device("cuda", 0)


@pytest.mark.parametrize("dtype", suite.DTYPES)
def test_matches_the_reference(dtype):
    for case in suite.CASES.values():
        suite.assert_conforms(case, suite.DTYPES[dtype], GPU)


@pytest.mark.parametrize("name", CHECKS)
def test_check(name):
    CHECKS[name](GPU)
