"""The exception that the command line prints as one message."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

HEADLESS_OPENCV = (
    "pip uninstall -y opencv-python opencv-python-headless && pip install opencv-python-headless"
)
#: Of many faulty samples, those that a refusal names.
FAULTS_SHOWN = 3
_REFUSALS: tuple[type[Exception], ...] = (AssertionError, KeyError, OSError, TypeError, ValueError)
_collected: ContextVar[list[str] | None] = ContextVar("faults", default=None)


class UserError(ValueError):
    """A mistake in the user's input or set-up. Its message names the cause and the fix."""


def listing(items: Iterable[object], shown: int = 5) -> str:
    """``a, b and 7 more``, for messages."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def refuse_samples(faults: list[str], summary: str | None = None) -> None:
    """Raise for any ``faults``, unless they are being collected: the caller then skips them."""
    collected = _collected.get()
    if collected is not None:
        collected += faults
    elif faults:
        raise UserError(summary or faults[0])


@contextmanager
def collecting_faults() -> Iterator[list[str]]:
    faults: list[str] = []
    token = _collected.set(faults)
    try:
        yield faults
    finally:
        _collected.reset(token)


@contextmanager
def build_errors(part: str, *more: type[Exception]) -> Iterator[None]:
    """A part refuses a wrong name or option in many ways. Make one message of them."""
    refusals = _REFUSALS + more
    try:
        yield
    except UserError:
        raise
    except refusals as error:
        cause = error.args[0] if isinstance(error, KeyError) and error.args else error
        raise UserError(f"Cannot build the config's {part}: {cause or repr(error)}") from error


class ModelFault(UserError):
    """A model cannot take an input. It holds the model's name and the cause."""

    def __str__(self) -> str:
        return "{} cannot take this input: {}".format(*self.args)


@contextmanager
def model_faults(name: str) -> Iterator[None]:
    """A model refuses a size, or runs out of memory, in many ways. Make one fault of them."""
    try:
        yield
    except (AssertionError, MemoryError, RuntimeError, ValueError) as error:
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        raise ModelFault(name, f"{kind}{error}".partition("\n")[0]) from error


def flags(names: Iterable[str]) -> str:
    return " and ".join(f"--{name.replace('_', '-')}" for name in names)
