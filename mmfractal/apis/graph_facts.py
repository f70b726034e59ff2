"""What ``predict`` does around the network, as plain values for an exported graph to carry."""

from dataclasses import asdict
from typing import Any

from mmfractal.checkpoints import to_plain
from mmfractal.data.image_range import image_range_of
from mmfractal.registry import TASKS
from mmfractal.tasks import Classifier
from mmfractal.tasks.predictor import unlabelled_pipeline
from mmfractal.tasks.scenes.options import SceneOptions


def graph_facts(model: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """For a graph that takes (channels, H, W) images. tools/run_onnx.py explains each entry."""
    preprocessor = model.data_preprocessor
    names = [name for name in ("mean", "std") if hasattr(preprocessor, name)]
    facts = {name: getattr(preprocessor, name).flatten()[: shape[0]].tolist() for name in names}
    facts |= {"classes": model.dataset_meta.get("classes"), "size": shape[1:]}
    loader, *steps = _transforms(model, min(shape[1:])) or [None]
    facts["colours"] = getattr(loader, "color_type", None)
    if facts["colours"] == "color":
        swaps = ("to_rgb", "channel_conversion", "_channel_conversion")  # by toolbox
        facts["colours"] = "RGB" if any(getattr(preprocessor, s, False) for s in swaps) else "BGR"
    if TASKS.of(model).reads_scenes:
        facts["reading"] = asdict(SceneOptions().reading(model))
    facts["image_range"] = image_range_of(model.cfg)
    facts["steps"] = [part for step in steps for part in _described(step)]
    facts["multiple"] = _multiple(preprocessor) if loader else 1  # a pair's graph pads
    return to_plain(facts)


def _transforms(model: Any, side: int) -> list[Any]:
    """A classifier's are scaled to the graph's size, as in a sweep."""
    task = TASKS.of(model)
    if task.dates > 1 or not model.cfg.get("test_pipeline"):  # pairs are read as they are
        return []
    if task.is_pooled and hasattr(model, "head"):
        classifier = task.scorer("the checkpoint", model)
        if isinstance(classifier, Classifier) and side != classifier.trained_size():
            return classifier.pipeline(side).transforms
    return unlabelled_pipeline(model.cfg).transforms


def _described(step: Any) -> list[dict[str, Any]]:
    """Sizes are (height, width). A step that is not known here is given by its name alone."""
    match type(step).__name__:
        case "FitSquare":
            square = step.scale, step.scale
            resize = {"do": "resize", "library": "pillow", "interpolation": "bicubic"}
            if step.framing == "stretch":
                return [resize | {"size": square}]
            pad = {"do": "pad", "size": square, "colour": step.colour[::-1]}
            return [resize | {"within": {"long": step.scale}, "rounds": True}, pad]
        case "ResizeEdge" if step.edge in ("short", "long"):
            return [_resize(step, within={step.edge: step.scale}, rounds=False)]
        case "Resize" if step.scale and step.keep_ratio:
            within = {"long": max(step.scale), "short": min(step.scale)}
            return [_resize(step, within=within, rounds=True)]
        case "Resize" if step.scale:
            return [_resize(step, size=step.scale[::-1])]
        case "CenterCrop" if not step.auto_pad:
            return [{"do": "crop", "size": step.crop_size[::-1]}]
        case name:
            return [] if name.startswith("Pack") else [{"do": name}]


def _resize(step: Any, **target: Any) -> dict[str, Any]:
    library = step.backend or "cv2"
    return {"do": "resize", "library": library, "interpolation": step.interpolation, **target}


def _multiple(preprocessor: Any) -> int:
    """What the normalised image's sides are padded to a multiple of."""
    if hasattr(preprocessor, "test_cfg"):
        return (preprocessor.test_cfg or {}).get("size_divisor") or 1
    return getattr(preprocessor, "pad_size_divisor", 1)
