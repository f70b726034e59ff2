"""Images with class maps, matched by name."""

from collections.abc import Sequence
from typing import Any

from mmseg.datasets import ADE20KDataset, BaseSegDataset

from mmfractal.errors import UserError, listing, refuse_samples
from mmfractal.io.folders import matching_images
from mmfractal.io.lists import listed_stems
from mmfractal.registry import DATASETS


@DATASETS.register_module()
class SegmentationFolder(BaseSegDataset):
    """MMSegmentation's base data set, with files matched by stem whatever their suffix.

    Args:
        mask_values: the value that stands for each class in the files, such as ``(0, 255)``.
            By default it is the class's number.
    """

    def __init__(self, mask_values: Sequence[int] | None = None, **options: Any) -> None:
        self.mask_values = mask_values
        if not (options.get("metainfo") or self.METAINFO).get("classes"):
            raise UserError("Name the data set's classes: metainfo=dict(classes=[...]).")
        super().__init__(**options)

    def load_data_list(self) -> list[dict[str, Any]]:
        folders = [self.data_prefix[key] for key in ("img_path", "seg_map_path")]
        listed = listed_stems(self.ann_file) if self.ann_file else None
        stems, (images, masks) = matching_images(folders, listed)
        for files, kind, key in ((images, "image", "img_path"), (masks, "mask", "seg_map_path")):
            missing = [stem for stem in stems if stem not in files]
            lack = f"{self.data_prefix[key]} has no {kind} for"
            refuse_samples([f"{lack} {stem}." for stem in missing], f"{lack} {listing(missing)}.")
        return [
            {
                "img_path": str(images[stem]),
                "seg_map_path": str(masks[stem]),
                "label_map": self._label_map(),
                "reduce_zero_label": self.reduce_zero_label,
                "seg_fields": [],
            }
            for stem in stems
            if stem in images and stem in masks
        ]

    def _label_map(self) -> dict[int, int] | None:
        if self.mask_values is None:
            return self.label_map
        count = len(self._metainfo["classes"])
        if len(set(self.mask_values)) != count or self.reduce_zero_label:
            raise UserError(
                f"mask_values needs one value for each of the {count} classes, and "
                f"reduce_zero_label=False; got {self.mask_values}."
            )
        # A class number that is not a listed value must not pass for that class.
        unlisted = dict.fromkeys(range(count), -1)
        return unlisted | {value: label for label, value in enumerate(self.mask_values)}


@DATASETS.register_module()
class ADE20K(SegmentationFolder):
    """The 150 scene-parsing classes. 0 in a file means ignored."""

    METAINFO = ADE20KDataset.METAINFO

    def __init__(self, reduce_zero_label: bool = True, **options: Any) -> None:
        super().__init__(reduce_zero_label=reduce_zero_label, **options)
