"""A classifier as timm would have saved it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from mmfractal.checkpoints import to_plain
from mmfractal.checkpoints.model_folder import with_timm_names
from mmfractal.tasks.backbones import OURS, TIMM, is_of_type
from mmfractal.utils.timm_names import timm_settings

_SHAPING = ("arch", "curve", "fhsc", "rope", "d_state", "mlp_ratio")
_Entries = dict[str, Any]


def as_timm_model(model: Any, facts: Mapping[str, Any]) -> tuple[_Entries, _Entries]:
    """The entries of timm's config, and those of the checkpoint that change for it.

    Both are empty unless the model that timm builds of them gives the same logits.
    """
    import timm  # which takes seconds

    from mmfractal import timm_models

    backbone = model.cfg.model.get("backbone")
    head: Any = getattr(model, "head", None)
    is_known = is_of_type(backbone, TIMM) or is_of_type(backbone, OURS)
    if not (is_known and hasattr(head, "fc") and "size" in facts and facts["colours"] != "BGR"):
        return {}, {}
    bands, size, weights = model.backbone.in_channels, facts["size"], model.state_dict()
    options = {"num_classes": head.num_classes, "in_chans": bands}
    if is_of_type(backbone, TIMM):
        released = timm_settings(backbone["model_name"])
        name, settings = released.architecture, released.to_dict(remove_source=True)
        options |= {"img_size": size} if released.fixed_input_size else {}
        heads = [c] if isinstance(c := released.classifier, str) else list(c or ())
        weights, changed = with_timm_names(weights, heads), {"timm_heads": heads}
    else:
        arch = backbone.get("arch", "tiny")
        name, changed = f"fractalmamba_{arch if isinstance(arch, str) else 'tiny'}", {}
        settings = timm_models.default_cfgs[name].default.to_dict(remove_source=True)
        options |= to_plain({key: backbone[key] for key in _SHAPING if key in backbone})
    settings = {key: settings[key] for key in ("first_conv", "classifier") if key in settings}
    settings |= {"input_size": (bands, *size), "fixed_input_size": "img_size" in options}
    settings |= _framing(facts["steps"], min(size))
    for key, default in (("mean", 0), ("std", 1)):
        settings[key] = [round(value / 255, 7) for value in facts.get(key, [default] * bands)]
    with suppress(AssertionError, KeyError, RuntimeError, TypeError):  # another neck or head
        theirs = timm.create_model(name, pretrained_cfg=settings, **options).eval()
        shapes = {key: tensor.shape for key, tensor in theirs.state_dict().items()}
        theirs.load_state_dict(weights := {k: t.reshape(shapes[k]) for k, t in weights.items()})
        _assert_same_logits(theirs, model, settings["input_size"])
        config = {"architecture": name, "num_classes": head.num_classes}
        config |= {"label_names": facts["classes"]} if facts["classes"] else {}
        config |= {"model_args": options, "pretrained_cfg": settings}
        return config, changed | {"state_dict": weights}
    return {}, {}


def _assert_same_logits(theirs: Any, ours: Any, shape: tuple[int, ...]) -> None:
    image = torch.randn(1, *shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        found, expected = theirs(image), ours(image)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max().item())


def _framing(steps: list[_Entries], side: int) -> _Entries:
    """timm resizes to ``floor(side / crop_pct)``, and then crops or pads the centre."""
    resize = next((step for step in steps if step["do"] == "resize"), {})
    within = resize.get("within", {})
    mode = "center" if "short" in within else "border" if within else "squash"
    resized = min(within.values() or resize.get("size", [side]))
    framing = {"crop_mode": mode, "crop_pct": math.floor(1e6 * side / resized) / 1e6}
    return framing | {"interpolation": resize.get("interpolation", "bicubic")}
