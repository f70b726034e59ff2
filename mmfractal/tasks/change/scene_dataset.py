"""Whole pairs of scenes, with polygons or a mask of what changed."""

from collections.abc import Sequence
from typing import Any

from mmfractal.errors import UserError, listing
from mmfractal.io.class_maps import IGNORED
from mmfractal.io.polygons import is_vector_file
from mmfractal.registry import DATASETS
from mmfractal.tasks.scenes.dataset import SceneDataset
from mmfractal.tasks.scenes.labelled import COVERED, Labelling
from mmfractal.tasks.scenes.statistics import SceneStatistics

from .dataset import ChangeDataset
from .layouts import CHANGE_NAMES, OscdLayout

_UNCHANGED = "0"
_WHITES = ("1", "255", "65535")


@DATASETS.register_module()
class ChangeScenes(SceneDataset):
    """Ground that no polygon covers is unchanged.

    Args:
        attribute: one that is 1 for a change, 0 for none, or ``ignore``. By default, every
            polygon is a change.
        layer: of a GeoPackage that has several.
        ignore_255: masks hold 0 and 1, and 255 for pixels to ignore.
    """

    METAINFO = ChangeDataset.METAINFO
    folder_names = CHANGE_NAMES

    def __init__(
        self,
        data_root: str,
        attribute: str | None = None,
        layer: str | None = None,
        ignore_255: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(
            data_root, Labelling(True, attribute, layer, _UNCHANGED, ignore_255), **options
        )

    def labels_of(self, all_stats: Sequence[SceneStatistics]) -> list[dict[str, int]]:
        return [self._labels_of(stats) for stats in all_stats]

    def _labels_of(self, stats: SceneStatistics) -> dict[str, int]:
        path, rules = stats.scene.files.labels, self.labelling
        labels, others = {_UNCHANGED: 0, COVERED: 1}, stats.counts.keys() - {_UNCHANGED}
        if is_vector_file(path):
            labels["ignore"] = IGNORED
            fix = (
                f"Its attribute {rules.attribute!r} must be 1 for a change, 0 for none, or ignore."
            )
        else:
            fix = "Save it with 0 for unchanged, and 1 or 255 for changed."
            if rules.ignore_255:
                labels[str(IGNORED)] = IGNORED
            elif len(others) == 1:
                labels |= {ink: 1 for ink in others if ink in _WHITES or ink.startswith("rgb")}
        if others - labels.keys():
            raise UserError(f"{path} holds {listing(sorted(stats.counts), 10)}. {fix}")
        return labels


@DATASETS.register_module()
class OSCD(ChangeScenes):
    """The Onera Satellite Change Detection data set, as its three archives unpack."""

    layout_class = OscdLayout
