"""Reading a config file, and pointing it at other data."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmfractal.compat.config_speed import skip_model_index_for_bases
from mmfractal.errors import UserError
from mmfractal.registry import TASKS
from mmfractal.tasks.backbones import fit_widths
from mmfractal.tasks.recipes import is_open
from mmfractal.utils.config_tree import SPLITS, dictionaries, split_datasets
from mmfractal.utils.shipped import CONFIGS, find_config

from .custom_imports import import_custom_modules
from .overrides import apply_overrides


def read_config(path: str | Path) -> Config:
    file = find_config(path)
    if file.suffix.lower() in (".pth", ".pt"):
        raise UserError(f"{path} is a checkpoint. A config file, such as a .py, goes here.")
    skip_model_index_for_bases()
    try:
        config = Config.fromfile(file, import_custom_modules=False)
        import_custom_modules(config, file)
        return config
    except UserError:
        raise
    except Exception as error:  # the file is code, and may raise anything
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"Cannot read the config {path}: {cause}") from error


def load_config(
    path: str | Path,
    *,
    data_root: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    backbone: str | None = None,
) -> Config:
    """The resolved config. It is Python code, so open only files that you trust.

    Args:
        path: a file, or the name of a shipped config.
        data_root: a folder to read every split from, in place of the config's.
        options: dotted keys to override, as ``--cfg-options`` gives them.
        backbone: one of our sizes, a name of released weights, or ``timm:<name>``, in place of
            the config's. A recipe takes it on when it is run.
    """
    config = read_config(path)
    options = dict(options or {})
    # Loaders hold their own copy of data_root, so overriding the variable would do nothing.
    named_root = options.pop("data_root", None)
    if root := data_root or named_root:
        set_data_root(config, str(root))
    if not is_open(config) and (late := [key for key in options if key.startswith("recipe.")]):
        raise UserError(
            f"{late[0]} would change nothing, since {path} leaves no value to be chosen. Give it "
            f"to the recipe itself, or set the config's own entry, such as train_cfg.max_iters."
        )
    own = (config.get("model") or {}).get("backbone")
    if backbone and isinstance(own, dict) and own.get("init_cfg", ()) is None:
        del own["init_cfg"]  # it was meant for the file's own backbone
    # A rate that the user did not set is lowered for a pretrained backbone.
    rate = ((config.get("optim_wrapper") or {}).get("optimizer") or {}).get("lr")
    if any(key.endswith("optimizer.lr") for key in options):
        config.inherited_lr = None
    elif rate:
        config.setdefault("inherited_lr", None if _sets_rate(find_config(path)) else rate)
    apply_overrides(config, options)
    if not config.get("model"):
        raise UserError(f"The config {path} has no model.")
    if backbone:
        config.backbone_name = backbone
    if not is_open(config):
        _settle_model(config)
    config.work_dir = config.get("work_dir") or str(Path("work_dirs") / find_config(path).stem)
    return config


def _sets_rate(file: Path) -> bool:
    """Whether the user wrote a learning rate, in this file or in a base of their own."""
    if file.resolve().is_relative_to(CONFIGS.resolve()):
        return False
    bases = [base for base in Config._get_base_files(str(file)) if "::" not in base]
    names_it = re.search(rb"(?m)^[^#\n]*\blr\W{0,3}[=:]", file.read_bytes())
    return bool(names_it) or any(_sets_rate(file.parent / base) for base in bases)


def _settle_model(config: Config) -> None:
    if config.get("backbone_name"):
        TASKS.of_config(config).complete(config, with_data=False)
    elif isinstance(config.model, dict):  # finding the task would import its toolbox
        fit_widths(config.model)


def set_data_root(config: Config, root: str | Path) -> None:
    """Point every split, and the annotation files of its evaluator, at ``root``."""
    new = Path(root).expanduser()
    for split in SPLITS:
        for dataset in split_datasets(config, split):
            old = dataset.get("data_root") or config.get("data_root")
            if not old:
                raise UserError(
                    f"--data-root has nothing to replace: {split}_dataloader's data set has no "
                    f"data_root. Set its paths with --cfg-options."
                )
            _move_paths(config.get(f"{split}_evaluator"), old, new)
            # A data set joins its own data_root to relative paths.
            if not dataset.get("data_root") or Path(old).is_absolute():
                _move_paths(dataset, old, new.absolute())
            if dataset.get("data_root"):
                dataset["data_root"] = str(new)
    config.data_root = str(new)


def _move_paths(node: Any, old: str, new: Path) -> None:
    for part in dictionaries(node):
        for key, value in part.items():
            is_path = key in ("ann_file", "data_prefix", "img") or "_path" in str(key)
            if is_path and isinstance(value, str) and value and Path(value).is_relative_to(old):
                part[key] = os.fspath(new / Path(value).relative_to(old))
