"""One job at a time in a folder. The first rank acts for all."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from mmengine.dist import broadcast_object_list, is_main_process

from mmfractal.errors import UserError
from mmfractal.utils.files import refuse_to_replace

LOCK = ".mmfractal.lock"
_Result = TypeVar("_Result")


def on_first_rank(action: Callable[[], _Result]) -> _Result:
    """Every rank gets its result, or its refusal, so that none waits for another."""
    outcome: list[Any] = [None]
    if is_main_process():
        try:
            outcome[0] = action()
        except (UserError, OSError) as error:
            outcome[0] = error
    broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system releases the lock of a killed job. filelock closes it in forked workers."""
    lock = FileLock(folder / LOCK, blocking=False)

    def acquire() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(
                f"{folder} is in use by another run. Wait for that one to end, or give this one "
                f"another folder."
            ) from None

    try:
        on_first_rank(acquire)
        yield
    finally:
        lock.release()


@contextmanager
def claimed(folder: Path, record: str, *results: str) -> Iterator[None]:
    """``locked``, for a job that writes ``record`` first. Without it, ``results`` are not ours."""

    def check() -> None:
        if not (folder / record).exists():
            refuse_to_replace(*(folder / name for name in results))

    on_first_rank(check)
    with locked(folder):
        yield


def read_progress(record: Path) -> dict[str, Any]:
    """What an earlier run of the job stored as JSON, on every rank. Empty if there was none."""

    def read() -> dict[str, Any]:
        try:
            return dict(json.loads(record.read_bytes())) if record.exists() else {}
        except (TypeError, ValueError) as error:
            raise UserError(f"Cannot read {record}: {error}. Give another --out.") from error

    return on_first_rank(read)
