"""The exception that the command line prints as one message."""

from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the user's input or set-up. Its message names the cause and the fix."""


def listing(items: Iterable[object], shown: int = 5) -> str:
    """``a, b and 7 more``, for messages."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest
