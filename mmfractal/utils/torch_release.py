"""The oldest PyTorch that may open a file of weights."""

import torch
from torch.torch_version import TorchVersion

from mmfractal.errors import UserError

#: Before it, a crafted file could run code despite ``weights_only`` (CVE-2026-24747).
OLDEST_SAFE = "2.10"
UPGRADE = f"pip install --upgrade 'torch>={OLDEST_SAFE}' torchvision"


def has_safe_reader() -> bool:
    return TorchVersion(torch.__version__) >= OLDEST_SAFE


def require_safe_reader(source: object) -> None:
    """The package requires such a PyTorch, but ``pip install --no-deps`` does not ask."""
    if not has_safe_reader():
        raise UserError(
            f"{source} was not opened: in PyTorch {torch.__version__}, a crafted file of weights "
            f"can run code. Upgrade with `{UPGRADE}`."
        )
