"""``--cfg-options``: each one takes effect, or is refused."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from mmfractal.errors import UserError
from mmfractal.utils.config_tree import SPLITS

_MMENGINE_KEYS = """
    activation_checkpointing auto_scale_lr compile custom_hooks custom_imports data_preprocessor
    default_hooks default_scope efficient_conv_bn_eval env_cfg experiment_name
    find_unused_parameters launcher load_from log_level log_processor model model_wrapper_cfg
    optim_wrapper param_scheduler randomness resume runner_type sync_bn tta_model tta_pipeline
    val_evaluator test_evaluator visualizer work_dir
"""
_OWN_KEYS = """
    allow_repeats backbone_name backbone_weights check_classes check_data compile_backbone
    custom_imports_from expects_pretrained fit_object_limits freeze_backbone freeze_norm_statistics
    head_weights hold_out_by image_range imagery inherited_lr layerwise recipe recipe_choices scenes
"""
_LENGTHS = ("epochs", "max_epochs", "iters", "max_iters", "steps")
_SIMILAR = 0.75
#: The entries that a run reads. Any other is a variable, of which the file has made copies.
READ_KEYS = frozenset(f"{_MMENGINE_KEYS} {_OWN_KEYS}".split()) | {
    f"{split}_{part}" for split in SPLITS for part in ("dataloader", "cfg")
}


def apply_overrides(config: Any, options: Mapping[str, Any]) -> None:
    """One of a variable, such as ``test_pipeline``, also goes to each copy of it."""
    entries = config.to_dict()
    spread = {place: value for key, value in options.items() for place in _places(entries, key)}
    try:
        config.merge_from_dict({k: _replacing(entries, k, value) for k, value in spread.items()})
    except (KeyError, TypeError) as error:
        raise UserError(f"Cannot apply --cfg-options: {error.args[0]}") from error


def _places(entries: Mapping[str, Any], key: str) -> list[str]:
    name, dot, rest = key.partition(".")
    if name in READ_KEYS:
        return [key]
    variable = entries.get(name)
    has_parts = variable and isinstance(variable, dict | list | tuple)
    parts = _parts(entries) if has_parts else ()
    copies = [path for path, part in parts if _plain(part) == _plain(variable)]
    if any(path[0] in READ_KEYS for path in copies):
        return [".".join(path) + dot + rest for path in copies]
    if _imports_own_code(entries):  # which may read any entry
        return [key]
    if name in entries:
        raise UserError(
            f"--cfg-options {key} would change nothing: {name} is only a variable, which the "
            f"config has used already. Set the entries that were made from it, or edit the file."
        )
    read = {own: entries.get(own) for own in sorted(READ_KEYS)}
    paths = sorted((path for path, _ in _parts(read) if path), key=len, reverse=True)
    meant = {path[-1]: ".".join(path) for path in paths} | {own: own for own in entries}
    choices = entries.get("recipe_choices") or {}
    meant |= {own: f"recipe.{own}" for own in choices} | {"seed": "randomness.seed"}
    length = meant.get("max_epochs") or meant.get("max_iters") or "train_cfg"
    meant |= dict.fromkeys(_LENGTHS, "recipe.steps" if choices else length)
    if similar := get_close_matches(name, meant, 1, _SIMILAR):
        raise UserError(
            f"--cfg-options {key} would change nothing: nothing reads {name}. Did you mean "
            f"{meant[similar[0]]}?"
        )
    return [key]  # a note of the user's, which the resolved config and a tracker will show


def _imports_own_code(entries: Mapping[str, Any]) -> bool:
    imports = (entries.get("custom_imports") or {}).get("imports") or []
    imports = [imports] if isinstance(imports, str) else imports
    return any(not name.startswith("mmfractal") for name in imports)


def _parts(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    yield path, node
    if isinstance(node, dict | list | tuple):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _parts(child, (*path, str(key)))


def _plain(node: Any) -> Any:
    """Without the marks that inheriting leaves on some copies."""
    if isinstance(node, dict):
        return {k: _plain(child) for k, child in node.items() if k not in ("_scope_", "_delete_")}
    return list(map(_plain, node)) if isinstance(node, list | tuple) else node


def _replacing(entries: Mapping[str, Any], key: str, value: Any) -> Any:
    """The value in the form that the old entry calls for."""
    old = dict(_parts(entries)).get(tuple(key.split(".")), value)
    if isinstance(value, list) and isinstance(old, tuple):  # ``1,2`` is parsed as a list
        return tuple(value)
    # MMEngine merges a dictionary into the old entry, and fails if that is a name or a number.
    is_other_kind = isinstance(value, dict) and not isinstance(old, dict | list)
    return {**value, "_delete_": True} if is_other_kind else value
