"""Has the task review each prediction, for a test's files and the classes that a run misses."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import all_gather_object, is_main_process
from mmengine.hooks import Hook
from mmengine.structures import BaseDataElement

from mmfractal.errors import listing
from mmfractal.registry import TASKS

from .review import NOTHING, Review
from .review_files import write_review


class ReviewHook(Hook):
    def __init__(self) -> None:
        self._review: Review | None = None
        self._seen = 0
        #: Each (truth, prediction) that occurs in the latest validation.
        self._validated: set[tuple[int, int]] = set()

    def before_val(self, runner: Any) -> None:
        self._review = TASKS.of(runner.bare_model).review(runner.val_dataloader.dataset)
        self._validated = set()

    def after_val_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        for sample in outputs:
            if self._review and (judged := self._review.judge(sample)):
                self._validated.update(judged.confusion)

    def after_train(self, runner: Any) -> None:
        pairs = set().union(*all_gather_object(self._validated))
        missed = {truth for truth, _ in pairs} - {said for _, said in pairs} - {NOTHING}
        if self._review and missed:
            runner.logger.warning(
                f"The last validation NEVER PREDICTED {len(missed)} of the classes in its labels: "
                f"{listing(map(self._review.name, sorted(missed)), 20)}. Train for longer or at a "
                f"larger size, or label more of those."
            )

    def before_test(self, runner: Any) -> None:
        self._review = TASKS.of(runner.bare_model).review(runner.test_dataloader.dataset)
        self._seen = 0

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        if self._review is None:
            return
        for index, sample in enumerate(outputs):
            position = self._seen * runner.world_size + runner.rank
            self._seen += 1
            # Past the end, the sampler repeats samples to even out the ranks.
            if position < len(runner.test_dataloader.dataset):
                self._review.add(position, sample, *_given(data_batch, index))

    def after_test(self, runner: Any) -> None:
        if self._review is None:
            return
        review, self._review = self._review, None
        shares = all_gather_object(review.findings)
        if is_main_process() and (names := write_review(review, shares, Path(runner.log_dir))):
            runner.logger.info(f"Wrote {listing(names)} to {runner.log_dir}.")


def _given(batch: Any, index: int) -> tuple[Any, Any]:
    """A sample's input and its description. Of the views of ``--tta``, the first."""
    try:
        inputs, samples = batch["inputs"], batch["data_samples"]
        if isinstance(samples[0], BaseDataElement):
            return inputs[index], samples[index]
        return inputs[0][index], samples[0][index]
    except (LookupError, TypeError):  # a model may take batches of any form
        return None, None
