"""The parameters that no optimiser may decay."""

from torch import nn

from .mixer import FractalMixer
from .vim import VimMixer


def never_decayed(model: nn.Module) -> dict[str, nn.Parameter]:
    """The gate of each FHSC in ``model``, by name. Decay would pull it back to 0, which is off."""
    return {
        f"{name}.gamma".removeprefix("."): mixer.gamma
        for name, mixer in model.named_modules()
        if isinstance(mixer, FractalMixer | VimMixer) and mixer.gamma is not None
    }
