"""Sharing ``predict``'s inputs among processes.

Only the first rank touches the output folder. It takes the others' records and files in the
inputs' order, so the folder is that of a single process, and no shared disk is needed for it.
"""

import logging
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import torch.distributed as dist
from mmengine.dist import get_rank, get_world_size
from mmengine.logging import print_log

from mmfractal.errors import UserError
from mmfractal.utils.files import replacing, scratch_beside

from .outputs import Outputs, Record, Termination, Writer

_GROUP: ContextVar[Any] = ContextVar("group", default=None)
_CHUNK = 2**24  # a scene's probabilities take gigabytes
#: One scene may take hours. A rank that has died is noticed at once, by its closed connection.
_PATIENCE = timedelta(days=7)


@contextmanager
def among_ranks() -> Iterator[None]:
    """Inside, the ranks predict together. A user's own group may have each do something else."""
    if get_world_size() == 1:
        yield
        return
    token = _GROUP.set(dist.new_group(backend="gloo", timeout=_PATIENCE))
    try:
        # MMEngine's visualiser draws nothing unless it is on the first rank.
        with mock.patch("mmengine.dist.utils.is_main_process", lambda group=None: True):
            yield
        with _talking_to(0):
            dist.barrier(_GROUP.get())
    finally:
        _GROUP.reset(token)


def outputs_in(folder: Path) -> Outputs:
    return (Outputs if _GROUP.get() is None else _Later if get_rank() else _First)(folder)


class _First(Outputs):
    def records_of(self, names: Sequence[str], work: Callable[[str], Record]) -> Iterator[Record]:
        _require_same(names)
        for place, name in enumerate(names):
            yield self._take_from(rank) if (rank := place % get_world_size()) else work(name)

    def _take_from(self, rank: int) -> Record:
        record, files = _receive(rank)
        with scratch_beside(self.folder / "mmfractal") as stage:
            stage.mkdir()
            for number in range(len(files)):
                with (stage / str(number)).open("wb") as file:
                    file.writelines(iter(lambda: _receive(rank), b""))
            try:
                self.check(*files)
                for number, name in enumerate(files):
                    with self.writing(name) as scratch:
                        shutil.move(stage / str(number), scratch)
            except UserError as error:
                return {"error": str(error)}
        for line in record.get("warnings", ()):  # the other ranks' logs are silent
            print_log(line, "current", logging.WARNING)
        return record


class _Later(Outputs):
    """Keeps no records, and its files only until they are sent."""

    def adopt(self, names: Any) -> None:
        pass

    def check(self, *names: str) -> None:
        pass

    @contextmanager
    def recording(self, more: Mapping[str, Writer] | None = None) -> Iterator[list[Record]]:
        with Termination(), TemporaryDirectory(prefix="mmfractal-") as stage:
            self._stage, self._files = Path(stage), list[str]()
            yield []

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        with replacing(self._stage / name) as scratch:
            yield scratch
        self._files.append(name)

    def records_of(self, names: Sequence[str], work: Callable[[str], Record]) -> Iterator[Record]:
        _require_same(names)
        for name in names[get_rank() :: get_world_size()]:
            _send((work(name), self._files))
            while self._files:
                with (path := self._stage / self._files.pop(0)).open("rb") as file:
                    while chunk := file.read(_CHUNK):
                        _send(chunk)
                _send(b"")
                path.unlink()
        return iter(())


def _require_same(names: Sequence[str]) -> None:
    found: list[Any] = [None] * get_world_size()
    with _talking_to(0):
        dist.all_gather_object(found, list(names), _GROUP.get())
    if other := next((rank for rank, own in enumerate(found) if own != found[0]), None):
        raise UserError(
            f"Rank {other} sees other inputs than rank 0. Give every node the same files, or pass "
            f"--launcher none and give each process its own --out."
        )


def _send(content: Any) -> None:
    with _talking_to(0):
        dist.send_object_list([content], 0, _GROUP.get())


def _receive(rank: int) -> Any:
    received = [None]
    with _talking_to(rank):
        dist.recv_object_list(received, rank, _GROUP.get())
    return received[0]


@contextmanager
def _talking_to(rank: int) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        who = "Another rank" if rank == get_rank() else f"Rank {rank}"
        raise UserError(f"{who} has stopped, so this one stops too. See its message.") from error
