"""The data set of the ``segment`` recipe, which finds its own way around an export."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.logging import print_log

from mmfractal.data.class_table import ClassTable, distinct
from mmfractal.data.label_values import (
    checked_values,
    labels_by_name,
    labels_in_order,
    legend_values,
    value_maps,
)
from mmfractal.data.splits import HoldOut
from mmfractal.errors import UserError, collecting_faults, listing, refuse_samples
from mmfractal.io.class_maps import IGNORED, WHITE, MaskValue
from mmfractal.io.images import is_turned
from mmfractal.io.legends import IGNORED_NAMES
from mmfractal.registry import DATASETS

from .classes import default_names, find_classes
from .folder import SegmentationFolder
from .sources import MaskFiles, Outlines, background_label, open_export


@DATASETS.register_module()
class SegmentationExport(SegmentationFolder):
    """One split of a folder in any layout of docs/boxes_and_masks.md.

    Args:
        layout: the name of one, for a folder that several fit.
        legend: whether a legend of the export's counts, and not ``mask_values``. Its classes meet
            those of ``metainfo`` by name.
    """

    #: It has its own check for a class that is lost as "ignored".
    settles_255 = True

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        layout: str | None = None,
        legend: bool = True,
        *,
        hold_out_by: HoldOut = "groups",
        **options: Any,
    ) -> None:
        self._hold_out_by = hold_out_by
        self.split, self._layout, self._follows_legend = split, layout, legend
        options["mask_values"], self._has_others = without_others(options.get("mask_values"))
        if options.pop("reduce_zero_label", False):
            count = len((options.get("metainfo") or {}).get("classes") or ())
            options["mask_values"] = options.get("mask_values") or range(1, count + 1)
            options["ignore_values"] = [0, *checked_values(options.get("ignore_values"))]
        super().__init__(data_root=data_root, **options)

    def load_data_list(self) -> list[dict[str, Any]]:
        export = open_export(self.data_root, self._layout, self._hold_out_by)
        export.attach(self, export.serving(self.split), self._hold_out_by)
        if self.ignore_values and hasattr(self, "rest"):
            self.rest: str = f" Ignored in masks: {listing(self.ignore_values)}.{self.rest}"
        if isinstance(export, Outlines):
            return self._outlined_samples(export)
        samples = export.select(self.split, self._hold_out_by)
        pairs = [(Path(sample.images[0]), Path(sample.label)) for sample in samples]
        infos = self._samples(pairs, self._value_maps(export, [mask for _, mask in pairs]))
        return [info | {"group": sample.group} for info, sample in zip(infos, samples, strict=True)]

    def _value_maps(self, export: MaskFiles, masks: Sequence[Path]) -> dict[str, Any]:
        classes = self._metainfo["classes"]
        ignored = [*self.ignore_values, *([export.border] if export.border else [])]
        if legend := self._follows_legend and export.legend(self.split):
            values, entries = legend_values(legend, masks), legend.entries
            labels, notes = labels_by_name(values, [entry.name for entry in entries], classes)
            ignored += [v for v, entry in zip(values, entries, strict=True) if entry.is_ignored]
            advice = f"{legend.source}, or add the value to recipe.ignore_values"
        else:
            labels, notes = labels_in_order(
                self._class_values(masks) or range(len(classes)), classes
            )
            advice = "add the value to recipe.mask_values or recipe.ignore_values"
        rest = {"other_values": len(classes) - 1} if self._has_others else {}
        return value_maps(labels, notes, ignored, len(classes)) | rest | {"advice": advice}

    def check_split(self, split: str, labels: set[int], model: Any) -> None:
        """Given all masks' labels."""
        photos = (self.get_data_info(index)["img_path"] for index in range(len(self)))
        if is_main_process() and (turned := list(filter(is_turned, photos))):
            print_log(
                f"Annotated {split} photos that are turned by their EXIF tag: {len(turned):,}, "
                f"such as {listing(turned, 2)}. Their masks are taken to fit the upright photo, "
                f"but some labelling tools ignore the tag. Look at check-data's samples.png, and "
                f"if the masks are off their objects, remove the tags.",
                logger="current",
                level=logging.WARNING,
            )
        if split == "train" and IGNORED in labels and len(labels) <= 2:
            raise UserError(
                f"Apart from ignored pixels, the train masks hold {len(labels) - 1} of the "
                f"classes. If {IGNORED} is a class, give --cfg-options "
                f"recipe.mask_values=0,{IGNORED}."
            )

    def _outlined_samples(self, export: Outlines) -> list[dict[str, Any]]:
        found, classes = export.read(self.split, self._hold_out_by), self._metainfo["classes"]
        labels = ClassTable(classes)
        labels.update(
            {n: IGNORED for n in (*IGNORED_NAMES, *found.classes) if n.lower() in IGNORED_NAMES}
        )
        samples, faults = [], list(found.faults)
        for image in found.images:
            if unknown := {each.name for each in image.objects if labels[each.name] < 0}:
                faults.append(
                    f"{image.path} has outlines of {listing(sorted(unknown))}, but the model's "
                    f"classes are {listing(classes, 20)}."
                )
                continue
            samples.append(
                {
                    "img_path": image.path,
                    "label_file": image.source,
                    "group": image.group,
                    "height": image.height,
                    "width": image.width,
                    "outlines": [
                        (labels[each.name], each) for each in (*image.objects, *image.ignored)
                    ],
                    "background": background_label(classes),
                    "label_map": None,
                    "reduce_zero_label": False,
                    "seg_fields": [],
                }
            )
        refuse_samples(faults)
        for warning in found.warnings():
            print_log(warning, logger="current", level=logging.WARNING)
        return samples


def without_others(values: Any) -> tuple[Any, bool]:
    """``others``, as the last of ``mask_values``, is every value that is not listed."""
    if not isinstance(values, list | tuple) or len(values) < 2 or values[-1] != "others":
        return values, False
    known = checked_values(values[:-1])
    spare = max(known) + 1 if isinstance(known[0], int) else WHITE  # type: ignore[operator]
    return [*known, spare], True


def measure_export(data_root: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe's values that the data decides. Those that are ``given`` stand."""
    with collecting_faults():  # the data sets raise them, or check-data lists them
        export = open_export(data_root, given["layout"])
        found: dict[str, Any] = {"samples": len(export.share(export.splits[0], "groups"))}
        if isinstance(export, Outlines):
            classes = given["classes"] or export.classes()
            found |= {"classes": classes, "mask_values": list(range(len(classes)))}
        elif given["mask_values"] is not None:
            values = checked_values(without_others(given["mask_values"])[0], "recipe.mask_values")
            found |= {"classes": default_names(values), "legend": False}
        else:
            found |= _measure_masks(export, given)
    count = len(given["classes"] or found["classes"])
    if count > IGNORED:
        raise UserError(f"{data_root} has {count} classes, but there can be at most {IGNORED}.")
    return found | {"class_count": count}


def _measure_masks(export: MaskFiles, given: Mapping[str, Any]) -> dict[str, Any]:
    ignored = None
    if given["ignore_values"] is not None or given["reduce_zero_label"]:
        ignored = checked_values(given["ignore_values"], "recipe.ignore_values")
        ignored += [0] * bool(given["reduce_zero_label"])
    if not (masks := export.masks()):
        raise UserError(export.stored(export.splits[0])[0].fault)
    if given["legend"] and export.legend(export.splits[0]):
        return _legend_classes(export, given["classes"], ignored or [])
    found = find_classes(masks, ignored, export.border)
    values, classes = found["mask_values"], given["classes"]
    if given["palette"] and not isinstance(values[0], int):
        values = checked_values(given["palette"], "recipe.palette")
    elif classes and len(classes) != len(values):
        # A small set of masks may lack some classes.
        first = int(0 in (ignored or ()))
        if not {*values} <= {*(numbers := range(first, first + len(classes)))}:
            raise UserError(
                f"recipe.classes names {len(classes)} classes, but the masks hold "
                f"{listing(values, 12)}. Give each class's in recipe.mask_values."
            )
        values, found["palette"] = list(numbers), None
    return found | {"mask_values": values, "classes": default_names(values), "legend": False}


def _legend_classes(
    export: MaskFiles, own: Sequence[str] | None, ignored: Sequence[MaskValue]
) -> dict[str, Any]:
    """Those of every split's legend. ``own`` names choose among them, or else rename them."""
    values: dict[str, MaskValue] = {}
    colours: dict[str, Any] = {}
    for split in export.splits:
        legend = export.legend(split)
        assert legend, "a split without one takes another's"
        masks = export.masks(split)
        for value, entry in zip(legend_values(legend, masks), legend.entries, strict=True):
            if not (entry.is_ignored or value in ignored or entry.name in values):
                values[entry.name], colours[entry.name] = value, entry.colour
    values = {name: values[name] for name in distinct(values)}
    is_renamed = bool(own) and not {*(own or ())} <= values.keys()
    if own and is_renamed and len(own) != len(values):
        raise UserError(
            f"recipe.classes has {listing(name for name in own if name not in values)}, which "
            f"the legend lacks. Choose among its {len(values)} classes, or rename them all."
        )
    names = list(own if own and not is_renamed else values)
    chosen = [values[name] for name in names]
    if len(set(chosen)) < len(chosen) or len({type(value) for value in chosen}) > 1:
        chosen = list(range(len(names)))  # the splits' legends disagree, and each reads its own
    palette = [colours[name] for name in names]
    return {
        "classes": names,
        "mask_values": chosen,
        "palette": None if None in palette else palette,
        "legend": not is_renamed,
    }
