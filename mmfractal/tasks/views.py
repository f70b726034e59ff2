"""Test-time augmentation for the recipes, whose pipelines depend on the data."""

from collections.abc import Sequence
from typing import Any

from mmengine.model import BaseTTAModel

from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import leaf_datasets

from .resizing import with_views


class MergedViews(BaseTTAModel):
    def test_step(self, data: Any) -> Any:
        merged = super().test_step(data)
        # The hooks that draw get this batch next, and expect one without views.
        data.update({key: views[0] for key, views in data.items()})
        return merged

    def merge_preds(self, data_samples_list: Sequence[Sequence[Any]]) -> list[Any]:
        task = TASKS.of(self.module)
        return [task.merge_views(self.module, views) for views in data_samples_list]


def add_views(runner: Any) -> None:
    """To one that has yet to test. A model that never saw a mirrored image gets none."""
    mirrors = bool(runner.cfg.recipe.get("flip", True))
    for data in leaf_datasets(runner._test_dataloader["dataset"]):
        data["pipeline"] = with_views(data["pipeline"], mirrors)
    runner.model = MergedViews(runner.bare_model)
