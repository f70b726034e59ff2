"""Fetches a checkpoint by its name in the catalogue, its address, or its name on the hub."""

import difflib
import hashlib
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import lru_cache, partial
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import URLError
from urllib.parse import unquote
from urllib.request import Request, urlopen

from filelock import FileLock
from tqdm import tqdm

from mmfractal import __version__
from mmfractal.errors import UserError, listing
from mmfractal.utils.files import remove_scratch, replacing

from .catalogue import CATALOGUE, NamedWeights
from .distilled import assemble, cache_folder, check_digest, download_error
from .model_folder import CONFIG, WEIGHT_FILES, WEIGHTS
from .weights import stored_backbone

HUB_PREFIX = "hf-hub:"
_HUB_NAME = re.compile(r"([^/@]+/[^/@]+)(?:/([^@]+))?(?:@(.+))?")
_HUB_FILES = ("model.pth", *WEIGHT_FILES)
_SILENT_SECONDS = 120

#: Opens a file as a checkpoint, and calls it by the second argument in its errors.
Reader = Callable[[Path, object], dict[str, Any]]


def is_remote(name: str) -> bool:
    return name in CATALOGUE or name.startswith(("http://", "https://", HUB_PREFIX))


def similar_names(name: str) -> str:
    """A sentence that suggests names of the catalogue, or nothing."""
    wanted = Path(name).stem.lower().replace("_", "-")
    similar = [known for known in CATALOGUE if known.startswith(f"{wanted}-")]
    similar = difflib.get_close_matches(wanted, CATALOGUE, cutoff=0.7) or similar
    return f" Did you mean {listing(similar[:3])}?" if similar else ""


def cached_file(url: str) -> Path:
    """Where it is kept. A released file keeps its authors' name, so it can be put there by hand."""
    name = re.sub(r"[^\w.+-]", "_", unquote(re.split("[?#]", url)[0].rpartition("/")[2]))[-100:]
    if not _entry_at(url):  # two addresses may end alike
        name = f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{name}"
    return cache_folder() / name


def fetch(name: str, read: Reader) -> Path:
    """The file as its authors wrote it. Only one that ``read`` accepts enters the cache."""
    if name.startswith(HUB_PREFIX):
        return from_hub(name)
    if name in CATALOGUE and CATALOGUE[name].fitted:
        return assemble(CATALOGUE[name])
    url = CATALOGUE[name].url if name in CATALOGUE else name
    file = cached_file(url)
    if file.is_file() or not _download_once(url, file, read):
        status = file.stat()
        _check_cached(url, file, (status.st_size, status.st_mtime_ns), read)
    return file


def _entry_at(url: str) -> NamedWeights | None:
    return next((entry for entry in CATALOGUE.values() if entry.url == url), None)


def _download_once(url: str, file: Path, read: Reader) -> bool:
    """Whether this process downloaded it, rather than another that held the lock first."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_name(f".{file.name}.lock")):
            if file.is_file():
                return False
            remove_scratch(file)
            print(f"Downloading {url} to {file}", file=sys.stderr)
            with replacing(file) as scratch:
                _download(url, scratch)
                _check(url, scratch, "What came", read)
    except (OSError, HTTPException, ValueError) as error:  # UserError is a ValueError
        cause = error.reason if type(error) is URLError else error
        raise download_error(url, cause, "Nothing was kept. Try again", file) from error
    return True


def _download(url: str, file: Path) -> None:
    """Zenodo refuses some generic clients, and ``torch.hub`` cannot give our name."""
    request = Request(url, headers={"User-Agent": f"mmfractal/{__version__}"})
    with (
        urlopen(request, timeout=_SILENT_SECONDS) as response,
        tqdm.wrapattr(response, "read", response.length) as source,
        file.open("wb") as target,
    ):
        shutil.copyfileobj(source, target)


@lru_cache
def _check_cached(url: str, file: Path, version: tuple[int, int], read: Reader) -> None:
    """It may have been put there by hand. A run opens it several times, and checks it once."""
    try:
        _check(url, file, file, read)
    except UserError as error:
        raise UserError(
            f"{error} Delete it, and {url} is downloaded in its place. If you know that the "
            f"file is sound, give its path instead of the name."
        ) from error


def _check(url: str, file: Path, subject: object, read: Reader) -> None:
    with file.open("rb") as stream:
        if stream.read(256).lstrip().startswith(b"<"):
            raise UserError(f"{subject} is a web page, such as a server's error or a login form.")
    checkpoint, entry = read(file, subject), _entry_at(url)
    if entry is None:
        return
    has_task = any(name.startswith(entry.head) for name in checkpoint["state_dict"])
    if not has_task or stored_backbone(checkpoint).get("arch") != entry.arch:
        raise UserError(f"{subject} holds another model than {entry.name}.")
    check_digest(entry, file, subject)


def from_hub(name: str, usual: Sequence[str] = _HUB_FILES, **options: Any) -> Path:
    """The named file, or the first of the ``usual`` ones that the repository has.

    The hub's client, which takes the ``options``, has its own cache, lock and progress bar.
    """
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    form = f"{HUB_PREFIX}OWNER/REPOSITORY[/FILE]"
    if not (parts := _HUB_NAME.fullmatch(name.removeprefix(HUB_PREFIX))):
        raise UserError(f"{name} names no repository. Write {form}.")
    repository, files = parts[1], [parts[2]] if parts[2] else usual
    download = partial(hf_hub_download, repository, revision=parts[3], **options)
    try:
        for file in files:
            with nullcontext() if file == files[-1] else suppress(EntryNotFoundError):
                path = Path(download(file))
                break
        if path.name == WEIGHTS:
            with suppress(EntryNotFoundError):  # then the weights are all that there is
                download(file.removesuffix(WEIGHTS) + CONFIG)
    except Exception as error:  # the client's errors share no base
        source = f"{' or '.join(files)} from the hub's repository {repository}"
        raise download_error(source, error, f"Check the name, whose form is {form}") from error
    return path
