"""Images with class maps, matched by name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmseg.datasets import ADE20KDataset, BaseSegDataset

from mmfractal.data.checks import refuse_unmatched
from mmfractal.data.label_values import are_painted, checked_values, labels_in_order, value_maps
from mmfractal.errors import UserError
from mmfractal.io.class_maps import MaskValue
from mmfractal.io.folders import matching_images
from mmfractal.io.lists import listed_stems
from mmfractal.registry import DATASETS


@DATASETS.register_module()
class SegmentationFolder(BaseSegDataset):
    """MMSegmentation's base data set, with files matched by stem whatever their suffix.

    Args:
        mask_values: the number or colour that stands for each class in the files, such as
            ``(0, 255)``. By default it is the class's number, or in masks of colours, its entry in
            ``metainfo.palette``.
        ignore_values: those of pixels that have no class. They need ``mask_values``.
    """

    def __init__(
        self,
        mask_values: Sequence[MaskValue] | None = None,
        *,
        ignore_values: Sequence[MaskValue] | None = None,
        **options: Any,
    ) -> None:
        meta = {k: v for k, v in (options.pop("metainfo", None) or {}).items() if v is not None}
        if not (classes := (meta or self.METAINFO).get("classes")):
            raise UserError("Name the data set's classes: metainfo=dict(classes=[...]).")
        self.mask_values = None if mask_values is None else checked_values(mask_values)
        self.ignore_values = checked_values(ignore_values, "ignore_values")
        if self.mask_values is not None:
            _check_mask_values(self.mask_values, len(classes), options.get("reduce_zero_label"))
            is_of_colours = not isinstance(self.mask_values[0], int)
            # A checkpoint keeps these, for predict to write masks of the same kind.
            meta |= {"mask_values": self.mask_values, "has_own_palette": "palette" in meta}
            meta = ({"palette": self.mask_values} if is_of_colours else {}) | meta
        self._has_palette = "palette" in meta or "palette" in self.METAINFO
        #: Entries of every sample. They are large, and so are kept once.
        self._shared: dict[str, Any] = {}
        super().__init__(metainfo=meta, **options)

    def get_data_info(self, idx: int) -> dict[str, Any]:
        return super().get_data_info(idx) | self._shared

    def load_data_list(self) -> list[dict[str, Any]]:
        folders = [self.data_prefix[key] for key in ("img_path", "seg_map_path")]
        listed = listed_stems(self.ann_file) if self.ann_file else None
        stems, (images, masks) = matching_images(folders, listed)
        for files, kind, key in ((images, "image", "img_path"), (masks, "mask", "seg_map_path")):
            missing = [stem for stem in stems if stem not in files]
            refuse_unmatched(self.data_prefix[key], kind, missing)
        pairs = [(images[stem], masks[stem]) for stem in stems if stem in images and stem in masks]
        values = self._class_values([mask for _, mask in pairs])
        if values is None and self.ignore_values:
            raise UserError("ignore_values needs mask_values, which lists those of the classes.")
        if values is None:
            return self._samples(pairs, {"label_map": self.label_map})
        labels, notes = labels_in_order(values, self._metainfo["classes"])
        return self._samples(pairs, value_maps(labels, notes, self.ignore_values, len(values)))

    def _class_values(self, masks: Sequence[Path]) -> list[MaskValue] | None:
        """None if each class's value is its number."""
        if self.mask_values is not None or not self._has_palette:
            return self.mask_values
        palette = checked_values(self._metainfo["palette"], "metainfo.palette")
        if not are_painted(masks, palette):
            return None
        if len(set(palette)) == len(palette):
            self._metainfo["mask_values"] = palette
        return palette

    def _samples(
        self, pairs: Sequence[tuple[Path, Path]], maps: dict[str, Any]
    ) -> list[dict[str, Any]]:
        self._shared = {key: value for key, value in maps.items() if key != "label_map"}
        self._shared["class_count"] = len(self._metainfo["classes"])
        return [
            {
                "img_path": str(image),
                "seg_map_path": str(mask),
                "label_map": maps["label_map"],
                "reduce_zero_label": self.reduce_zero_label,
                "seg_fields": [],
            }
            for image, mask in pairs
        ]


def _check_mask_values(values: list[MaskValue], count: int, reduce_zero_label: Any) -> None:
    if not len(values) == len(set(values)) == count or reduce_zero_label:
        raise UserError(
            f"mask_values needs one value for each of the {count} classes, and "
            f"reduce_zero_label=False; got {values}."
        )
    if len({type(value) for value in values}) > 1:
        raise UserError(f"mask_values lists either numbers or colours, not both; got {values}.")


@DATASETS.register_module()
class ADE20K(SegmentationFolder):
    """The 150 scene-parsing classes. 0 in a file means ignored."""

    METAINFO = ADE20KDataset.METAINFO

    def __init__(self, reduce_zero_label: bool = True, **options: Any) -> None:
        super().__init__(reduce_zero_label=reduce_zero_label, **options)
