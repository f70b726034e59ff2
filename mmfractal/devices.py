"""The device that a user named."""

import torch

from .errors import UserError


def usable_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"Cannot use the device {device}: {cause}") from error
