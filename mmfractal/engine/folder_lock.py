"""One job at a time in a folder. The first rank acts for all."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from mmengine.dist import broadcast_object_list, is_main_process

from mmfractal.errors import UserError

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
def held_by_first_rank(lock: AbstractContextManager[object]) -> Iterator[None]:
    with ExitStack() as stack:

        def enter() -> None:
            stack.enter_context(lock)

        on_first_rank(enter)
        yield


def read_progress(record: Path) -> dict[str, Any]:
    """What an earlier run of the job stored as JSON, on every rank. Empty if there was none."""

    def read() -> dict[str, Any]:
        try:
            return dict(json.loads(record.read_bytes())) if record.exists() else {}
        except (TypeError, ValueError) as error:
            raise UserError(f"Cannot read {record}: {error}. Give another --out.") from error

    return on_first_rank(read)
