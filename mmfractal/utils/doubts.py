"""Values that are either unusual ones, such as a dark frame or snow, or on another scale.

Training and scoring go on with a remark, since their scores show what those values do. Nothing
shows it in a prediction, so there the user decides.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mmfractal.errors import UserError

_IS_TRUSTED = ContextVar("values are trusted", default=True)


@contextmanager
def trusting_values(is_trusted: bool) -> Iterator[None]:
    token = _IS_TRUSTED.set(is_trusted)
    try:
        yield
    finally:
        _IS_TRUSTED.reset(token)


def refuse_unless_trusted(doubt: str) -> None:
    if not _IS_TRUSTED.get():
        raise UserError(f"{doubt} If the values are right as they are, add --trust-values.")
