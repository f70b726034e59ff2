"""A GPU that PyTorch cannot use, behind a stand-in for NVIDIA's driver."""

import ctypes
import subprocess

import pytest
import torch

from mmfractal.cli import main
from mmfractal.errors import UserError
from mmfractal.utils import driver
from tests.gpu.emulation import COMPILER

SOURCE = """extern "C" {
int status, version;
int cuInit(unsigned) { return status; }
int cuDriverGetVersion(int* found) { *found = version; return 0; }
}"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("driver") / "libcuda.so"
    command = [*COMPILER, "-shared", "-fPIC", "-x", "c++", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return str(path)


@pytest.mark.parametrize(
    ("status", "version", "built_for", "cause"),
    [
        (0, 12040, "13.0", "for CUDA 12.4, is too old"),
        (803, 13000, "13.0", "error 803"),
        (0, 13000, None, "built without CUDA"),
        (100, 12040, "13.0", None),  # a login node, or CUDA_VISIBLE_DEVICES hides the GPUs
    ],
)
def test_doctor_fails_and_a_run_is_refused(
    library, monkeypatch, capsys, status, version, built_for, cause
):
    for name, value in (("status", status), ("version", version)):
        ctypes.c_int.in_dll(ctypes.CDLL(library), name).value = value
    monkeypatch.setattr(driver, "_DRIVER", library)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    assert main(["doctor"]) == bool(cause)
    if cause is None:
        driver.refuse_unusable_gpu()
        return
    assert cause in capsys.readouterr().out
    with pytest.raises(UserError, match=cause):
        driver.refuse_unusable_gpu()
