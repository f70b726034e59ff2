import logging
import warnings

import pytest
import torch

from mmfractal.errors import UserError
from mmfractal.ops import abi, backends, cpu, select_backend

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _forget_earlier_choices(monkeypatch):
    monkeypatch.delenv("MMFRACTAL_BACKEND", raising=False)
    remembered = (backends.find_kernel, backends._announce, backends._warn_of_fallback)
    for function in remembered:
        function.cache_clear()
    yield
    for function in remembered:
        function.cache_clear()


def test_auto_takes_the_compiled_kernel_and_logs_it_once(caplog):
    with caplog.at_level(logging.INFO, "mmfractal"):
        assert [select_backend(CPU), select_backend(CPU)] == ["cpu", "cpu"]
    assert len(caplog.messages) == 1 and "cpu (" in caplog.messages[0]


def test_missing_library_warns_once_unless_asked_for_by_name(monkeypatch, tmp_path):
    monkeypatch.setattr(cpu, "LIBRARY_PATH", tmp_path / "absent.so")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [select_backend(CPU), select_backend(CPU, training=True)] == ["portable"] * 2
    assert len(caught) == 1 and "C++ compiler" in str(caught[0].message)
    with pytest.raises(UserError, match="was not built"):
        select_backend(CPU, backend="cpu")


def test_stale_library_is_not_used(monkeypatch):
    monkeypatch.setattr(abi, "INTERFACE_VERSION", 0)
    with pytest.warns(RuntimeWarning, match="interface version"):
        assert select_backend(CPU) == "portable"


def test_environment_overrides_auto_only(monkeypatch):
    monkeypatch.setenv("MMFRACTAL_BACKEND", "portable")
    assert select_backend(CPU) == "portable"
    assert select_backend(CPU, backend="cpu") == "cpu"
    monkeypatch.setenv("MMFRACTAL_BACKEND", "fast")
    with pytest.raises(UserError, match=r"'fast'.*MMFRACTAL_BACKEND"):
        select_backend(CPU)


def test_named_backend_must_fit_the_tensors():
    with pytest.raises(UserError, match="tensors on cpu"):
        select_backend(CPU, backend="cuda")
    with pytest.raises(UserError, match="float32"):
        select_backend(CPU, torch.float64, "cpu")


def test_gpu_training_never_falls_back_unasked(monkeypatch):
    gpu = torch.device("cuda", 0)
    monkeypatch.setattr(backends, "find_kernel", lambda device: "the driver is too old")
    with pytest.raises(UserError, match=r"driver is too old.*MMFRACTAL_BACKEND=portable"):
        select_backend(gpu, training=True)
    with pytest.warns(RuntimeWarning, match="driver is too old"):
        assert select_backend(gpu) == "portable"
    assert select_backend(gpu, backend="portable", training=True) == "portable"
