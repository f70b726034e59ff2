"""Putting a named backbone into a config, and fitting the parts that read it."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import torch
from mmengine.logging import print_log

from mmfractal.checkpoints.catalogue import CATALOGUE
from mmfractal.checkpoints.vmamba_tensors import NORMALISATION
from mmfractal.errors import UserError, build_errors, listing
from mmfractal.nn.backbone import ARCHITECTURES, FractalMamba, resolve_arch
from mmfractal.registry import MODELS, model_class
from mmfractal.utils.config_tree import backbone_source
from mmfractal.utils.timm_names import TIMM_PREFIX

OURS, TIMM = "mmfractal.FractalMamba", "mmfractal.TimmBackbone"
COMMON_OPTIONS = ("in_channels", "drop_path_rate", "with_cp")
_STAGES = (0, 1, 2, 3)


def is_of_type(backbone: Mapping[str, Any] | None, kind: str) -> bool:
    return (backbone or {}).get("type") in (kind, kind.removeprefix("mmfractal."))


def is_fractal(backbone: Mapping[str, Any] | None) -> bool:
    """Whether it is a ``FractalMamba``, or a user's subclass."""
    kind = model_class((backbone or {}).get("type"))
    return isinstance(kind, type) and issubclass(kind, FractalMamba)


def brings_weights(name: str) -> bool:
    return name in CATALOGUE or name.startswith(TIMM_PREFIX)


def keeps_own_weights(backbone: Mapping[str, Any]) -> bool:
    """Whether its ``init_cfg`` outlasts a swap: ``None`` for no weights, or a user's file."""
    if "init_cfg" not in backbone or backbone["init_cfg"] is None:
        return "init_cfg" in backbone
    source = backbone_source({"model": {"backbone": backbone}})
    is_strict = is_fractal(backbone) or is_of_type(backbone, TIMM)
    return is_strict and not brings_weights(str(source))


def swap_backbone(config: Any, name: str, pooled_size: tuple[int, int] | None) -> None:
    """Give ``config.model`` the backbone of that name, in the role of the one that it has.

    Args:
        pooled_size: the images' (height, width), if the head reads one vector for each.
    """
    old = config.model.get("backbone")
    if not old:
        raise UserError("--backbone needs a model with a backbone.")
    new = _named(name, old) | {key: old[key] for key in COMMON_OPTIONS if key in old}
    if pooled_size is None:
        new["out_indices"] = tuple(old.get("out_indices") or _STAGES)
    elif is_of_type(new, TIMM):
        new["img_size"] = pooled_size
    else:
        new["out_indices"] = _STAGES[-1:]
    if pooled_size and not old.get("out_indices"):  # a transformer's head needs no pooling
        config.model.neck = config.model.get("neck") or {"type": "GlobalAveragePooling"}
    new.pop("init_cfg", None)
    if is_of_type(new, TIMM) and new.get("drop_path_rate") and _lacks_drop_path(new):
        print_log(f"{name} has no drop path, so it trains without.", logger="current")
        del new["drop_path_rate"]
    if keeps_own_weights(old):
        new["init_cfg"] = old["init_cfg"]
    elif brings_weights(name):
        new["init_cfg"] = {"type": "Pretrained", "checkpoint": name}
    if is_of_type(new, TIMM) and pooled_size is None:  # some keep layers past the last map
        config.find_unused_parameters = True
    _adopt_normalisation(config, old, new)
    config.model.backbone = new
    config.model.pop("pretrained", None)  # MMSegmentation's name for the old one's weights
    fit_widths(config.model, always=True)


def _named(name: str, old: Mapping[str, Any]) -> dict[str, Any]:
    own: dict[str, Any] = dict(old) if is_fractal(old) else {"type": OURS}
    if name in ARCHITECTURES:
        return own | {"arch": name}
    if name in CATALOGUE:
        theirs = CATALOGUE[name].backbone
        if lost := [
            key for key in theirs if key != "arch" and own.get(key, theirs[key]) != theirs[key]
        ]:
            print_log(
                f"{name} brings its own {listing(lost)}. To keep the config's and take only the "
                f"weights, give --pretrained {name} in place of --backbone.",
                logger="current",
            )
        return own | theirs
    if not name.startswith(TIMM_PREFIX):
        similar = get_close_matches(name, [*ARCHITECTURES, *CATALOGUE], 1)
        hint = f" Did you mean {similar[0]}?" if similar else ""
        raise UserError(
            f"There is no backbone {name}.{hint} Give one of our sizes ({listing(ARCHITECTURES)}), "
            f"a name from `mmfractal weights`, or one of timm's models as {TIMM_PREFIX}NAME."
        )
    if own.get("frozen_stages", -1) >= 0:
        raise UserError(f"{name} has no frozen_stages. Drop it; --freeze freezes all stages.")
    return {"type": TIMM, "model_name": name.removeprefix(TIMM_PREFIX)}


def _sketch(backbone: Mapping[str, Any]) -> Any:
    """The module, without memory or weights."""
    with build_errors("backbone"), torch.device("meta"):
        return MODELS.build({**backbone, "init_cfg": None})


def _lacks_drop_path(backbone: Mapping[str, Any]) -> bool:
    """timm tells only by refusing the argument."""
    try:
        _sketch(backbone)
    except UserError as error:
        return "drop_path_rate" in str(error)
    return False


def _adopt_normalisation(config: Any, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Statistics that were measured on the data stay. Those of the old weights go."""
    before, after = (
        _sketch(backbone).normalisation if is_of_type(backbone, TIMM) else NORMALISATION
        for backbone in (old, new)
    )
    settings = config.model.get("data_preprocessor") or config.get("data_preprocessor") or {}
    if sorted(settings.get("mean") or ()) == sorted(before["mean"]):
        settings.update(after)
        settings.update(dict.fromkeys(settings.keys() & {"to_rgb", "bgr_to_rgb"}, True))


def fit_widths(model: Any, always: bool = False) -> None:
    """Give the parts after one of our backbones its channels, if theirs cannot be right."""
    widths = _widths(model.get("backbone"))
    # A neck without channels, such as a pooling, passes the backbone's on.
    has_neck = isinstance(model.get("neck"), list) or "in_channels" in (model.get("neck") or {})
    names = ["neck"] if has_neck else ["head", "decode_head", "auxiliary_head"]
    parts = [part for name in names for part in _several(model.get(name))][
        : 1 if has_neck else None
    ]
    parts = [part for part in parts if "in_channels" in part]
    if not (widths and parts):
        return
    if not always and set(_several(parts[0]["in_channels"])) <= set(widths):
        return
    for part in parts:
        takes_all = isinstance(part["in_channels"], list | tuple)
        places = part.get("in_index", list(range(len(widths))) if takes_all else -1)
        if not all(-len(widths) <= place < len(widths) for place in _several(places)):
            raise UserError(
                f"The config's {part.get('type')} reads the maps {places}, but the backbone's "
                f"out_indices give {len(widths)}."
            )
        taken = [widths[place] for place in _several(places)]
        part["in_channels"] = taken if takes_all else taken[0]


def _widths(backbone: Any) -> Sequence[int]:
    if is_of_type(backbone, TIMM):
        return _sketch(backbone).out_channels
    if not is_fractal(backbone):
        return ()
    with build_errors("backbone"):
        if not is_of_type(backbone, OURS):  # a subclass may choose its own shape
            options = {k: v for k, v in backbone.items() if k not in ("type", "init_cfg")}
            return model_class(backbone["type"])(**options).out_channels
        arch = resolve_arch(backbone.get("arch", "tiny"))
        levels = _several(backbone.get("out_indices", 3))
        return sorted({arch["embed_dims"] * 2 ** (i % len(arch["depths"])) for i in levels})


def _several(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
