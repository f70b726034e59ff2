"""The experiment trackers that MMEngine has back ends for."""

from collections.abc import Iterable
from typing import Any

from mmfractal.errors import UserError, listing

TRACKERS = {
    "tensorboard": "TensorboardVisBackend",
    "wandb": "WandbVisBackend",
    "mlflow": "MLflowVisBackend",
}


def add_trackers(config: Any, names: Iterable[str]) -> None:
    """Beside the visualiser's own back ends. One that it has already keeps its options."""
    for name in names:
        if name not in TRACKERS:
            raise UserError(f"There is no tracker {name!r}. Choose from {listing(TRACKERS)}.")
        default = {"type": "Visualizer", "vis_backends": [{"type": "LocalVisBackend"}]}
        visualiser: Any = config.get("visualizer") or default
        own = visualiser.get("vis_backends") or []
        own = [own] if isinstance(own, dict) else list(own)
        if not any(TRACKERS[name] in str(back_end.get("type")) for back_end in own):
            config.visualizer = {**visualiser, "vis_backends": [*own, {"type": TRACKERS[name]}]}
