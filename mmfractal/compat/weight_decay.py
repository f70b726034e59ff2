"""A model cannot tell MMEngine what not to decay, and ``flat_decay_mult`` misses a 0-d tensor.

So every optimiser constructor spares ``never_decayed``, under any runner and any config. A model
without such parameters is left as it is.
"""

from typing import Any

import torch
from mmengine.optim import DefaultOptimWrapperConstructor
from torch import nn

from mmfractal.nn import never_decayed

Groups = list[dict[str, Any]]
_construct = DefaultOptimWrapperConstructor.__call__


def _construct_sparing(self: Any, model: nn.Module) -> Any:
    wrapper, gates = _construct(self, model), never_decayed(model)
    named = any("gamma" in key for key in self.paramwise_cfg.get("custom_keys", ()))
    if named or not gates:  # a config that names them has decided
        return wrapper
    optimiser = wrapper.optimizer
    given = optimiser.param_groups, wrapper.base_param_settings
    optimiser.param_groups = _regrouped(given[0], set(gates.values()), model)
    if len(optimiser.param_groups) > 1 and given[1] is None:
        wrapper.base_param_settings = {"params": torch.zeros(1), **optimiser.defaults}

    def keep_stored_groups(_: Any, state: dict[str, Any]) -> None:
        """A run that was saved with its gates decayed resumes so."""
        if _sizes(state["param_groups"]) == _sizes(given[0]):
            optimiser.param_groups = given[0]
            if given[1] is None:
                wrapper.base_param_settings = None

    optimiser.register_load_state_dict_pre_hook(keep_stored_groups)
    return wrapper


def _regrouped(groups: Groups, gates: set[nn.Parameter], model: nn.Module) -> Groups:
    """New groups, in the model's order. Gates join one that differs from theirs only in decay."""
    groups = [{**group} for group in groups]
    for group in [g for g in groups if g.get("weight_decay") and gates & set(g["params"])]:
        moved = [parameter for parameter in group["params"] if parameter in gates]
        if len(moved) == len(group["params"]):
            group["weight_decay"] = 0.0
            continue
        group["params"] = [parameter for parameter in group["params"] if parameter not in gates]
        spared = {**group, "weight_decay": 0.0, "params": []}
        if not (home := next((g for g in groups if {**g, "params": []} == spared), None)):
            groups.append(home := spared)
        home["params"] = home["params"] + moved
    place = {parameter: index for index, parameter in enumerate(model.parameters())}
    for group in groups:
        group["params"] = sorted(group["params"], key=place.__getitem__)
    return sorted(groups, key=lambda group: [place[p] for p in group["params"][:1]])


def _sizes(groups: Groups) -> list[int]:
    return [len(group["params"]) for group in groups]


DefaultOptimWrapperConstructor.__call__ = _construct_sparing
