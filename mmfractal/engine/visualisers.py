"""Changes to a runner's visualiser and its trackers."""

from typing import Any

from mmengine.visualization import MLflowVisBackend, WandbVisBackend

from mmfractal.utils.reporting import printable


def draw_text_as_text(visualiser: Any) -> None:
    """The toolboxes hand class names to Matplotlib, which reads ``$5_to_$10`` as a formula."""
    draw = visualiser.ax_save.text

    def text(x: float, y: float, words: object, **style: Any) -> Any:
        return draw(x, y, printable(str(words)), **style, parse_math=False)

    visualiser.ax_save.text = text


def start_back_ends(visualiser: Any) -> None:
    """Each imports its package only when it is first used."""
    for back_end in visualiser._vis_backends.values():
        _withhold_code(back_end)
        back_end.experiment  # noqa: B018


def _withhold_code(back_end: Any) -> None:
    """MMEngine sends wandb every script under the current folder, and MLflow the work folder's."""
    if isinstance(back_end, MLflowVisBackend):
        kinds = back_end._artifact_suffix
        back_end._artifact_suffix = kinds and tuple(
            kind for kind in ([kinds] if isinstance(kinds, str) else kinds) if kind != ".py"
        )
    elif isinstance(back_end, WandbVisBackend) and not back_end._log_code_name:
        options = back_end._init_kwargs = {"save_code": False, **(back_end._init_kwargs or {})}
        may_change = options.get("allow_val_change", False)
        back_end.add_config = lambda config, **_: back_end.experiment.config.update(
            config.to_dict(), allow_val_change=may_change
        )
