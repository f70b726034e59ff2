from unittest import mock

from mmfractal.apis import load_config
from mmfractal.registry import TASKS


def test_an_evaluator_with_another_file_is_told_that_it_is_not_read(detector):
    for split, is_warned in (("val", False), ("train", True)):
        file = str(detector.data / f"annotations/instances_{split}2017.json")
        config = load_config(detector.config, options={"val_evaluator.ann_file": file})
        with mock.patch("mmfractal.tasks.detection.task.print_log") as log:
            TASKS.of_config(config).adopt_data(config)
        assert (f"not against the evaluator's {file}" in str(log.call_args)) == is_warned
