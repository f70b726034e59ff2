"""What a file must pass before PyTorch opens it, and its weights before a model takes them."""

import tarfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from mmfractal.errors import UserError, listing
from mmfractal.utils.torch_release import require_safe_reader

_CHUNK = 2**20


def check_file(file: Path, source: object) -> None:
    """Refuse a damaged file, a program, and any file if PyTorch's reader is unsafe."""
    require_safe_reader(source)
    try:
        is_other = _is_program(file) if is_zip(file) else tarfile.is_tarfile(file)
    except RuntimeError:
        is_other = True
    if is_other:
        raise UserError(f"{source} is truncated, or is not a PyTorch checkpoint of weights.")
    if is_zip(file) and not has_its_checksums(file):
        raise UserError(
            f"{source} is damaged: it no longer matches its own checksums. Copy or download it "
            f"again, or take another checkpoint of its run."
        )


def is_zip(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(4) == b"PK\x03\x04"


def _is_program(file: Path) -> bool:
    """``torch.load`` hands TorchScript to a reader that runs it."""
    with file.open("rb") as stream:
        return "constants.pkl" in torch._C.PyTorchFileReader(stream).get_all_records()


def has_its_checksums(file: Path) -> bool:
    """PyTorch writes one for each tensor, unless it is told to write 0, and never reads them."""
    try:
        with zipfile.ZipFile(file) as archive:
            for record in (record for record in archive.infolist() if record.CRC):
                with archive.open(record) as stream:
                    while stream.read(_CHUNK):
                        pass
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError):
        return False
    return True


def check_finite(weights: Mapping[str, Any], source: object) -> None:
    if faulty := [name for name, tensor in weights.items() if not _is_finite(tensor)]:
        raise UserError(
            f"{source} holds weights that are not finite (NaN or infinity), in "
            f"{listing(faulty, 2)}. The run that saved it had diverged, or they overflowed when "
            f"they were rounded. Take an earlier checkpoint of that run."
        )


def _is_finite(tensor: Any) -> bool:
    if not isinstance(tensor, torch.Tensor) or not torch.is_floating_point(tensor):
        return True
    if torch.sum(tensor, dtype=torch.float32).isfinite():  # several times faster, but may overflow
        return True
    is_attention_mask = ((tensor == 0) | (tensor == -torch.inf)).all()
    return bool(is_attention_mask or torch.isfinite(tensor).all())
