"""The device that a user named, and what it is slow at."""

import warnings

import torch

from mmfractal.errors import UserError


def usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        is_absent = isinstance(error, ImportError | NotImplementedError)
        cause = "this PyTorch is built without it." if is_absent else str(error).splitlines()[0]
        raise UserError(f"Cannot use the device {device}: {cause}") from error


def warn_of_slow_autocast(device: str | torch.device, remedy: str = "leave out --amp") -> None:
    """Without oneDNN's bfloat16, PyTorch convolves so slowly that a run seems to hang."""
    if torch.device(device).type == "cpu" and not _has_bfloat16():
        warnings.warn(
            "Mixed precision can be tens of times slower than float32 on this processor. "
            f"For float32, {remedy}.",
            RuntimeWarning,
            stacklevel=2,
        )


def _has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
