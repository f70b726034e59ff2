"""Our distilled weights. The package holds the fitted tensors, and the teacher's file the rest."""

import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from mmfractal.errors import UserError
from mmfractal.utils.files import replacing

from .catalogue import NamedWeights
from .integrity import check_file, has_its_checksums


def cache_folder() -> Path:
    return Path(torch.hub.get_dir()).expanduser() / "checkpoints"


def download_error(source: str, cause: object, advice: str, place: Path | None = None) -> UserError:
    """``place`` is where in the cache a file that was fetched by hand belongs."""
    reason = str(cause).strip().partition("\n")[0].rstrip(".")
    use = f"save it as {place}. The variable TORCH_HOME moves that folder"
    return UserError(
        f"Could not download {source}. {reason}. {advice}, or fetch the file by other means and "
        f"{use if place else 'give its path'}."
    )


def check_digest(entry: NamedWeights, file: Path, subject: object) -> None:
    if entry.digest:
        algorithm, expected = entry.digest.split(":")
        found = hashlib.new(algorithm, file.read_bytes(), usedforsecurity=False).hexdigest()
        if found != expected:
            raise UserError(
                f"{subject} has the {algorithm} hash {found}, but {entry.name} has {expected}."
            )


def assembled_file(entry: NamedWeights) -> Path:
    """Named after the package's tensors, so that an upgrade never finds an earlier release's."""
    return cache_folder() / f"{entry.name}-{_fingerprint(entry.fitted)}.pth"


def offline_place(repository: str, file: str) -> Path:
    """Where a user without a network puts a file of the hub."""
    return cache_folder() / repository.rpartition("/")[2] / file


def teacher_place(entry: NamedWeights) -> Path:
    return offline_place(*_hub_names(entry))


def assemble(entry: NamedWeights) -> Path:
    """The whole checkpoint, made at the first use. Several processes may do so at once."""
    whole = assembled_file(entry)
    if not (whole.is_file() and has_its_checksums(whole)):
        assert entry.fitted is not None
        check_file(entry.fitted, entry.fitted)
        checkpoint = torch.load(entry.fitted, weights_only=True)
        theirs = teacher_tensors(entry)
        weights = checkpoint["state_dict"] | {
            ours: theirs[name] for ours, name in checkpoint.pop("borrowed").items()
        }
        checkpoint["state_dict"] = {name: tensor.float() for name, tensor in weights.items()}
        with replacing(whole) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)
    return whole


def without_borrowed(checkpoint: dict[str, Any], theirs: dict[str, torch.Tensor]) -> dict[str, Any]:
    """What ``assemble`` takes: the teacher's tensors by name only, and the others in float16."""
    weights = checkpoint["state_dict"]
    borrowed = {
        ours: name
        for ours, tensor in weights.items()
        for name, other in theirs.items()
        if torch.equal(tensor, other)
    }
    fitted = {name: tensor.half() for name, tensor in weights.items() if name not in borrowed}
    return checkpoint | {"state_dict": fitted, "borrowed": borrowed}


def teacher_tensors(entry: NamedWeights) -> dict[str, torch.Tensor]:
    file = teacher_place(entry)
    file = file if file.is_file() else _download(entry)
    try:
        check_digest(entry, file, file)
    except UserError as error:
        raise UserError(f"{error} Save {entry.url} as {teacher_place(entry)}.") from error
    return load_file(file)


def _download(entry: NamedWeights) -> Path:
    """Into the hub's cache, where timm finds it too."""
    from huggingface_hub import hf_hub_download

    print(f"{entry.name} takes its teacher's MLPs and head from {entry.url}.", file=sys.stderr)
    try:
        return Path(hf_hub_download(*_hub_names(entry)))
    except Exception as error:  # the client's errors share no base
        raise download_error(entry.url, error, "Try again", teacher_place(entry)) from error


def _hub_names(entry: NamedWeights) -> tuple[str, str]:
    *_, owner, repository, _, _, file = entry.url.split("/")
    return f"{owner}/{repository}", file


@cache
def _fingerprint(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:12]
