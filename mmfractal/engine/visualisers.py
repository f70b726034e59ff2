"""The toolboxes hand class names to Matplotlib, which reads ``$5_to_$10`` as a formula."""

from functools import partial
from typing import Any


def draw_text_as_text(visualiser: Any) -> None:
    visualiser.ax_save.text = partial(visualiser.ax_save.text, parse_math=False)


def start_back_ends(visualiser: Any) -> None:
    """Each imports its package only when it is first used."""
    for back_end in visualiser._vis_backends.values():
        back_end.experiment  # noqa: B018
