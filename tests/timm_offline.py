"""A fixture that gives timm's models made-up released weights, in place of a download."""

import pytest
import timm
import torch


@pytest.fixture
def downloads(monkeypatch):
    """The names whose weights were asked for. Every tensor of theirs starts with 0.0625."""
    names, create = [], timm.create_model

    def create_offline(name, pretrained=False, **options):
        model = create(name, **options)
        if pretrained:
            names.append(name)
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter.view(-1)[0] = 0.0625
        return model

    monkeypatch.setattr(timm, "create_model", create_offline)
    return names
