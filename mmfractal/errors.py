"""The exception that the command line prints as one message."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """A mistake in the user's input or set-up. Its message names the cause and the fix."""


def listing(items: Iterable[object], shown: int = 5) -> str:
    """``a, b and 7 more``, for messages."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


@contextmanager
def building(part: str) -> Iterator[None]:
    """A part refuses a wrong name or option in many ways. Make one message of them."""
    try:
        yield
    except UserError:
        raise
    except (AssertionError, KeyError, OSError, TypeError, ValueError) as error:
        cause = error.args[0] if isinstance(error, KeyError) and error.args else error
        raise UserError(f"Cannot build the config's {part}: {cause or repr(error)}") from error
