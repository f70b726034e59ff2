"""FHSC's gate is never decayed, whatever the config and the runner."""

import pytest
import torch
from mmengine.optim import build_optim_wrapper
from torch import nn

from mmfractal.engine.replacements import replace_optim_wrapper
from mmfractal.models import FractalMamba, Vim

ADAMW = {"optimizer": {"type": "AdamW", "lr": 0.1, "weight_decay": 0.5}}
SLOWER = {"paramwise_cfg": {"custom_keys": {"backbone": {"lr_mult": 0.1}}}}
BACKBONES = [
    lambda: FractalMamba({"embed_dims": 4, "depths": (1, 1)}, out_indices=1),
    lambda: Vim(embed_dims=4, depth=2, fhsc="hilbert"),
]


def after_a_step_without_gradient(backbone, options):
    """Only decay moves a weight then. Returns what is left of each."""
    model = nn.ModuleDict({"backbone": backbone, "head": nn.Linear(2, 2)})
    wrapper = build_optim_wrapper(model, options)
    for parameter in model.parameters():
        nn.init.ones_(parameter).grad = torch.zeros_like(parameter)
    wrapper.step()
    return {name: p.mean().item() for name, p in model.named_parameters()}, wrapper


@pytest.mark.parametrize("for_runner", [dict, replace_optim_wrapper], ids=["MMEngine's", "ours"])
@pytest.mark.parametrize(("options", "rate"), [({}, 0.1), (SLOWER, 0.01)])
@pytest.mark.parametrize("backbone", BACKBONES, ids=["VMamba", "Vim"])
def test_only_the_gates_are_spared_and_keep_their_rate(backbone, options, rate, for_runner):
    left, wrapper = after_a_step_without_gradient(backbone(), for_runner(ADAMW | options))
    assert sum(name.endswith("gamma") for name in left) == 2
    for name, value in left.items():
        decayed = 1 - 0.5 * (0.1 if name.startswith("head") else rate)
        assert value == pytest.approx(1 if name.endswith("gamma") else decayed), name
    spared = [group for group in wrapper.optimizer.param_groups if not group["weight_decay"]]
    assert [group["lr"] for group in spared] == pytest.approx([rate] * len(spared))


def test_a_config_that_names_the_gates_decides():
    options = {"paramwise_cfg": {"custom_keys": {"mixer.gamma": {"decay_mult": 2.0}}}}
    left, _ = after_a_step_without_gradient(BACKBONES[0](), ADAMW | options)
    assert left["backbone.stages.0.0.mixer.gamma"] == pytest.approx(0.9)
