"""timm's pretrained models, by the name ``timm:<model>``."""

from typing import Any

from mmengine.runner.checkpoint import CheckpointLoader

from mmfractal.errors import UserError
from mmfractal.utils.timm_names import TIMM_PREFIX as TIMM_PREFIX
from mmfractal.utils.torch_release import require_safe_reader

from .distilled import offline_place
from .integrity import check_finite


def load_timm_model(name: str, pretrained: bool = True, **options: Any) -> Any:
    import timm  # which takes seconds

    if pretrained:  # some of timm's files are pickles
        require_safe_reader(name)
    model, advice = name.removeprefix(TIMM_PREFIX), ""
    try:
        card = timm.get_pretrained_cfg(model) if pretrained and timm.is_model(model) else None
        if card and card.hf_hub_id:
            place = offline_place(card.hf_hub_id, "model.safetensors")
            if place.is_file():
                options["pretrained_cfg_overlay"] = {"file": str(place)}
            address = f"https://huggingface.co/{card.hf_hub_id}/resolve/main/{place.name}"
            advice = f" Without a network, save {address} as {place}."
        built = timm.create_model(model, pretrained, **options)
    except Exception as error:  # an unknown name, or any failure of the download
        raise UserError(f"Cannot load {name}: {str(error).splitlines()[0]}{advice}") from error
    if pretrained:
        check_finite(built.state_dict(), name)
    return built


@CheckpointLoader.register_scheme(TIMM_PREFIX)
def _timm_weights(name: str, map_location: Any = None) -> dict[str, Any]:
    """Lets the ``init_cfg`` of a toolbox's ResNet, whose tensors have timm's names, take them."""
    return load_timm_model(name).state_dict()
