"""Makes a resumed run validate as the unbroken one does."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import BaseLoop

from .seeding import seed_step


class ValidationHook(Hook):
    """A periodic checkpoint precedes its validation, which a kill may have cut short.

    That validation is always repeated, since a schedule that follows the scores needs it too.
    """

    priority = "LOWEST"

    def before_train(self, runner: Any) -> None:
        if runner.val_loop is not None and runner.train_loop.is_validation_due():
            runner.val_loop.run()

    def before_val(self, runner: Any) -> None:
        if isinstance(runner._train_loop, BaseLoop):
            seed_step(runner.seed, runner.iter, runner.rank)
