"""The ``README.md`` of a model folder."""

import json
from collections.abc import Mapping
from typing import Any

from mmfractal import __version__
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.utils.reporting import printable

from .stored_config import safe_to_build

#: The hub's name for what each toolbox does.
_PIPELINES = {
    "mmpretrain": "image-classification",
    "mmdet": "object-detection",
    "mmseg": "image-segmentation",
}
_FACTS = {
    "reading": "How scenes are read",
    "image_range": "Black and white in files of more than 8 bits",
    "colours": "Order of the colours",
    "steps": "Resizing, with sizes as (height, width)",
    "mean": "Mean, which is subtracted",
    "std": "Standard deviation, which then divides",
    "multiple": "The sides are padded to a multiple of",
}
_CARD = """---
library_name: {library}
{pipeline}tags: [mmfractal]
---

# {kind} with a {backbone} backbone

This model has {parameters:,} parameters, and was exported by mmfractal {version}.

## Use

`MODEL` is this folder, or `hf-hub:OWNER/REPOSITORY`. Opening it runs none of its code.{own_parts}

```sh
mmfractal predict MODEL {inputs} --out results
```

```python
from mmfractal.apis import load_model

model = load_model(MODEL)
```
{timm}
## Scores

{scores}

## Preprocessing

`predict` does all of this itself.

| Step | Value |
|---|---|
{facts}

## Classes

```text
{classes}
```
"""
_TIMM = """
timm opens it by the same `hf-hub:` name, or as `local-dir:FOLDER`.

```python
import timm
{registration}
model = timm.create_model("local-dir:FOLDER", pretrained=True).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
```
"""


def model_card(
    model: Any,
    facts: Mapping[str, Any],
    scores: Mapping[str, Mapping[str, float]],
    timm_name: str | None,
) -> str:
    """``facts`` are those of ``graph_facts``, and ``scores`` go by where they were measured."""
    backbone = getattr(model, "backbone", model)
    pipeline = _PIPELINES.get(model.cfg.default_scope)
    is_ours = not hasattr(backbone, "model_name")
    registration = "import mmfractal.timm_models  # registers the architecture\n" * is_ours
    rows = [
        f"| {place} | {name} | {value:.4g} |"
        for place, measured in scores.items()
        for name, value in measured.items()
    ]
    table = "\n".join(["| Measured in | Score | Value |", "|---|---|---|", *rows])
    names = (" ".join(str(name).split()) for name in model.dataset_meta.get("classes") or ())
    card = _CARD.format(
        library="timm" if timm_name and not is_ours else "mmfractal",
        pipeline=f"pipeline_tag: {pipeline}\n" if pipeline else "",
        kind=type(model).__name__,
        backbone=getattr(backbone, "model_name", type(backbone).__name__),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        version=__version__,
        own_parts=_remark_on_own_parts(model),
        inputs="BEFORE AFTER" if TASKS.of(model).dates == 2 else "IMAGES",
        timm=_TIMM.format(registration=registration) if timm_name else "",
        scores=table if rows else "No score of these weights was recorded.",
        facts="\n".join(
            f"| {meaning} | `{json.dumps(_rounded(facts[key]))}` |"
            for key, meaning in _FACTS.items()
            if facts.get(key)
        ),
        classes="\n".join(f"{label} {name}" for label, name in enumerate(names)) or "Not named.",
    )
    return printable(card)


def _remark_on_own_parts(model: Any) -> str:
    try:
        safe_to_build(model.cfg.to_dict(), "")
    except UserError:
        return (
            "\nIt has parts of its author's own, so it also needs their config file as `--config`."
        )
    return ""


def _rounded(value: Any) -> Any:
    """Without the noise of float32."""
    if isinstance(value, list):
        return list(map(_rounded, value))
    return float(f"{value:.7g}") if isinstance(value, float) else value
