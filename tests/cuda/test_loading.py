"""What a user is told when the CUDA library cannot run."""

import warnings
from types import SimpleNamespace

import pytest
import torch

from mmfractal.errors import UserError
from mmfractal.ops import backends, cuda, diagnosis, select_backend
from tests.gpu.emulation import EmulatedKernel

GPU = torch.device("cuda", 0)
_INSUFFICIENT_DRIVER, _NO_IMAGE, _LAUNCH_FAILURE = 35, 209, 719


@pytest.fixture
def controls(emulated_library, monkeypatch):
    """Those of a machine with a Turing GPU, on which the emulated library is installed."""
    gpu = SimpleNamespace(name="T4", major=7, minor=5, multi_processor_count=40)
    monkeypatch.setenv("MMFRACTAL_CUDA_LIBRARY", str(emulated_library))
    monkeypatch.delenv("MMFRACTAL_BACKEND", raising=False)
    monkeypatch.setattr(cuda.CudaKernel, "on_device", EmulatedKernel.on_device)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    monkeypatch.setattr(diagnosis, "kernel_errors", lambda device, dtype: {"output": 0.0})
    remembered = (backends.find_kernel, backends._announce, backends._warn_of_fallback)
    for function in remembered:
        function.cache_clear()
    controls = EmulatedKernel(emulated_library).controls
    controls.driver_version = 12040
    yield controls
    for function in remembered:
        function.cache_clear()


def findings():
    return {finding.topic: finding for finding in diagnosis.diagnose_scan()}


def test_working_library_is_chosen_and_described(controls):
    assert select_backend(GPU, training=True) == "cuda"
    assert backends.require_kernel(GPU).multiprocessors == 40
    report = findings()
    assert all(finding.ok for finding in report.values())
    assert report["CUDA library"].detail == (
        "CUDA 13.0, for compute capability 8.0, 9.0; driver for CUDA 12.4"
    )
    assert report["GPU 0"].detail == "T4, compute capability 7.5"
    assert report["Scan on cuda:0"].detail.startswith("cuda (")


@pytest.mark.parametrize(
    ("error", "cause", "fix"),
    [
        (_INSUFFICIENT_DRIVER, "driver (for CUDA 12.4) is too old", "update the driver"),
        (_NO_IMAGE, "8.0, 9.0 and this GPU has 7.5", "TORCH_CUDA_ARCH_LIST=7.5"),
        (_LAUNCH_FAILURE, "cudaErrorLaunchFailure", "nvidia-smi"),
    ],
)
def test_refusal_gives_the_portable_backend_and_one_warning(controls, error, cause, fix):
    controls.load_error = error
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [select_backend(GPU), select_backend(GPU)] == ["portable"] * 2
    (warning,) = caught
    assert cause in str(warning.message) and fix in str(warning.message)
    with pytest.raises(UserError, match=fix):
        select_backend(GPU, training=True)
    report = findings()
    assert cause in report["GPU 0"].detail and fix in report["GPU 0"].fix
    assert not report["GPU 0"].ok and not report["Scan on cuda:0"].ok


def test_missing_library_is_a_fault_only_beside_a_gpu(controls, monkeypatch, tmp_path):
    monkeypatch.delenv("MMFRACTAL_CUDA_LIBRARY")
    monkeypatch.setattr(cuda, "LIBRARY_PATH", tmp_path / "absent.so")
    finding = findings()["CUDA library"]
    assert not finding.ok and "nvcc" in finding.fix
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    report = findings()
    assert report["CUDA library"].ok and "not built" in report["CUDA library"].detail
    assert "GPU 0" not in report


@pytest.mark.parametrize(
    ("major", "minor", "from_ptx"), [(8, 0, False), (8, 9, False), (9, 0, False), (12, 0, True)]
)
def test_a_gpu_without_machine_code_is_said_to_run_from_ptx(controls, major, minor, from_ptx):
    gpu = torch.cuda.get_device_properties(0)
    gpu.major, gpu.minor = major, minor
    finding = findings()["GPU 0"]
    assert finding.ok and ("from PTX" in finding.detail) == from_ptx
    assert (f"TORCH_CUDA_ARCH_LIST={major}.{minor}" in (finding.fix or "")) == from_ptx
