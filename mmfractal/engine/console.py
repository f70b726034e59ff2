"""What the console shows of a run's log.

It shows warnings, and whatever this project and the user's own code say. What the OpenMMLab
packages log or print, and what is marked as a ``detail``, goes to the log file alone.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from traceback import walk_stack
from types import FrameType
from typing import Any, TextIO

from mmengine.logging import MMLogger

from mmfractal.utils.reporting import without_current_folder

_TOOLBOXES = ("mmengine", "mmcv", "mmpretrain", "mmdet", "mmseg", "pycocotools")
#: Our loops skip data and accumulate in their own way, so what these warn of does not happen.
_REPLACED = ("mmengine.runner.loops", "mmengine.optim.optimizer.optimizer_wrapper")
_MESSENGERS = ("logging", "mmengine.logging.logger", __name__)


def detail(message: str) -> None:
    """Log what only someone who looks for a fault needs."""
    MMLogger.get_current_instance().info(message, extra={"is_detail": True})


def simplify(logger: MMLogger | None = None) -> None:
    """Give that logger, or the current one, this console. ``log_level="DEBUG"`` keeps its own."""
    logger = logger or MMLogger.get_current_instance()
    console = logger.handlers[0]
    if console.level > logging.DEBUG:
        console.setFormatter(_Plain())
        if logger.log_file:
            console.addFilter(_is_for_user)


@contextmanager
def logging_prints() -> Iterator[None]:
    with redirect_stdout(_Prints(sys.stdout)):
        yield


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        kind = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return kind + without_current_folder(super().format(record))


class _Prints:
    """Stands in for ``sys.stdout``."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if not _is_of_toolbox(sys._getframe(1)):
            return self._stream.write(text)
        if text.strip():
            detail(text.rstrip())
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _is_for_user(record: logging.LogRecord) -> bool:
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    speaker = next(frame for frame in frames if _module(frame) not in _MESSENGERS)
    if record.levelno > logging.INFO:
        return _module(speaker) not in _REPLACED
    return not (hasattr(record, "is_detail") or _is_of_toolbox(speaker))


def _is_of_toolbox(frame: FrameType) -> bool:
    return _module(frame).partition(".")[0] in _TOOLBOXES


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")
