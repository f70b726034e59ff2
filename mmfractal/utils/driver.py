"""Whether the machine has an NVIDIA GPU that PyTorch cannot use."""

import ctypes

import torch

from mmfractal.errors import UserError

_DRIVER = "libcuda.so.1"
# What cuInit answers for a toolkit's stub, and where no GPU is visible.
_NO_GPU = (34, 100)


def unusable_gpu() -> str | None:
    """``cause; fix``, if a GPU is visible and PyTorch would compute on the CPU all the same."""
    if torch.cuda.is_available():
        return None
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return None
    if (status := driver.cuInit(0)) in _NO_GPU:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    major, minor = version.value // 1000, version.value % 1000 // 10
    fitting = f"install a PyTorch that is built for CUDA {major}, from pytorch.org"
    if torch.version.cuda is None:
        return f"this PyTorch is built without CUDA; {fitting}"
    if 0 < major < int(torch.version.cuda.partition(".")[0]):
        return (
            f"the NVIDIA driver, for CUDA {major}.{minor}, is too old for this PyTorch, which is "
            f"built for CUDA {torch.version.cuda}; update the driver, or {fitting}"
        )
    answer = f"the NVIDIA driver answers with error {status}" if status else "CUDA does not start"
    return f"{answer}; check the driver with nvidia-smi, and restart after an update of it"


def refuse_unusable_gpu() -> None:
    """For a run that was given no device, and would otherwise take days on the CPU."""
    if reason := unusable_gpu():
        raise UserError(
            f"PyTorch cannot use this machine's GPU: {reason}. To compute on the CPU, give "
            f"--device cpu or set CUDA_VISIBLE_DEVICES to nothing."
        )
