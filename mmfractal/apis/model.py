"""Rebuilding a model from its checkpoint."""

import copy
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS

from mmfractal import models  # noqa: F401
from mmfractal.checkpoints import load_weights, read_checkpoint
from mmfractal.checkpoints.weights import check_registered, check_variant, check_weights
from mmfractal.data.copies import trained_digests
from mmfractal.errors import UserError, build_errors
from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import split_datasets
from mmfractal.utils.devices import usable_device

from .config import load_config
from .recipes import follow_checkpoint
from .stored_config import safe_to_build


def load_model(
    checkpoint: str | Path,
    device: str | torch.device = "cpu",
    *,
    config: str | Path | Config | None = None,
) -> Any:
    """The toolbox's model, in eval mode, with the checkpoint's EMA weights if it has any.

    As the toolboxes' ``init_model`` does, this attaches ``dataset_meta`` and ``cfg``. The latter
    holds ``model``, ``default_scope``, ``test_pipeline``, the test split's layout as
    ``test_data``, and any ``imagery``.

    Args:
        config: a trusted config to build from, for models that the allow-list does not cover and
            for checkpoints that store none.
    """
    target = usable_device(device)
    return build_stored_model(read_checkpoint(checkpoint), checkpoint, config).to(target)


def build_stored_model(
    stored: dict[str, Any], checkpoint: str | Path, config: str | Path | Config | None
) -> Any:
    """``load_model``, of what ``read_checkpoint`` gave."""
    dataset_meta = dict(stored.get("meta", {}).get("dataset_meta") or {})
    with build_errors("model", AttributeError, RuntimeError):
        if config is None:
            with _naming_the_runs_config(checkpoint):
                if "config" not in stored:
                    raise UserError(
                        f"{checkpoint} stores no config. Pass its config file with --config."
                    )
                check_registered(stored, checkpoint)
                parts = safe_to_build(_inference_parts(stored["config"]), checkpoint)
        else:
            parts = _trusted_parts(_completed(config, stored))
        scope = parts.pop("_scope_")
        settings = Config({**parts, "default_scope": scope})
        if dataset_meta.get("classes"):
            TASKS.of_config(settings).adopt_classes(settings, dataset_meta["classes"])
        # Freezing belongs to a training. Here it would only stop gradients, such as Grad-CAM's.
        (settings.model.get("backbone") or {}).pop("frozen_stages", None)
        model = revert_sync_batchnorm(MODELS.build({"_scope_": scope, **settings.model}))
    check_weights(model, stored["state_dict"], checkpoint)
    check_variant(model, stored, checkpoint)
    load_weights(model, stored["state_dict"], checkpoint)
    model.cfg, model.dataset_meta = settings, dataset_meta
    model.trained_on = trained_digests(stored)
    return model.eval()


def _completed(given: str | Path | Config, stored: dict[str, Any]) -> Config:
    config = copy.deepcopy(given) if isinstance(given, Config) else load_config(given)
    follow_checkpoint(config, stored, is_same_model=True)
    TASKS.of_config(config).complete(config, with_data=False)
    return config


@contextmanager
def _naming_the_runs_config(checkpoint: str | Path) -> Iterator[None]:
    """That file is code, so it is named and never opened unasked."""
    try:
        yield
    except UserError as error:
        path = Path(checkpoint).expanduser()
        is_local = os.path.exists(path)  # noqa: PTH110 (an address may be too long for a path)
        beside = sorted((path if path.is_dir() else path.parent).glob("*.py")) if is_local else []
        if not (files := [shlex.quote(str(file)) for file in beside if _is_resolved_config(file)]):
            raise
        raise UserError(
            f"{error} The run's folder holds it. If you trust that folder, add --config "
            f"{' or --config '.join(files)} (among several models, put it before its checkpoint)."
        ) from error


def _is_resolved_config(file: Path) -> bool:
    text = file.read_bytes() if file.is_file() else b""
    return {b"model", b"work_dir"} <= set(re.findall(rb"^(\w+) ?=", text, re.MULTILINE))


def _trusted_parts(config: Config) -> dict[str, Any]:
    parts = _inference_parts(config)
    for dataset in split_datasets(config, "test", "val")[:1]:
        implied = TASKS.of_config(config).dataset_defaults(dataset, parts["_scope_"])
        parts["test_data"] = implied | parts["test_data"]
    return parts


def _inference_parts(config: Any) -> dict[str, Any]:
    config = config.to_dict() if isinstance(config, Config) else config
    model = dict(config.get("model") or {})
    if config.get("data_preprocessor"):
        model.setdefault("data_preprocessor", config["data_preprocessor"])
    datasets = split_datasets(config, "test", "val")
    data = datasets[0] if datasets else {}
    steps = data.get("pipeline") or config.get("test_pipeline")
    if not all(isinstance(step, dict) and "type" in step for step in steps or ()):
        raise UserError("Each step of the config's test pipeline must be a dictionary with a type.")
    return {
        "model": model,
        "test_pipeline": steps,
        "test_data": {k: v for k, v in data.items() if k not in ("type", "_scope_", "pipeline")},
        "_scope_": config.get("default_scope") or "mmengine",
    } | ({"imagery": dict(config["imagery"])} if config.get("imagery") else {})
