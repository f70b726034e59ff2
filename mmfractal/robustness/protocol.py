"""Which tests a study runs, and at which settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from mmfractal.errors import UserError, listing

TESTS = (
    *("scanline", "drop", "salient", "nonsalient", "shuffle", "corruptions", "shift"),
    *("fgsm", "pgd", "mifgsm", "transfer", "lowpass", "highpass", "allpass"),
)
#: For classifiers. None needs a download or another package.
DEFAULT_TESTS = ("scanline", "drop", "shuffle", "fgsm", "pgd")
SCANLINE_MODES = ("ramp", "peak", "sequential")
DIRECTIONS = ("down", "right", "left", "up")
CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
    *("speckle_noise", "gaussian_blur", "spatter", "saturate"),
)
DATES = ("before", "after", "both")


@dataclass(frozen=True)
class Protocol:
    """A study's settings.

    A patch is given by its side in pixels, and ``*_runs`` repeats a test with other random draws.

    Attributes:
        scanline_modes: the share of dropped pixels rises along the scan (``ramp``) or is highest
            in its middle (``peak``). ``sequential`` drops whole patches.
        scanline_directions: ``down`` is row-major and ``right`` column-major; ``up`` and ``left``
            are their reverses.
        saliency_model: ``timm:<name>`` of a vision transformer, or a name for the transformers
            package, such as ``facebook/dinov2-small``.
        saliency_shares: of the attention, and not of the area.
        corruptions: by default all 19 for classifiers, and the first 15 for other models.
        jpeg_round_trip: adds the JPEG compression with which the released sets were saved.
        dates: which date of a pair is corrupted.
        epsilons: the attacks' sizes, in 255ths like ``frequency_epsilons`` and ``attack_step``.
        models: studied beside those that the command names.
    """

    tests: Sequence[str] = ()
    drop_patches: Sequence[int] = (16,)
    drop_shares: Sequence[float] = (0.1, 0.3, 0.5, 0.7, 0.9)
    drop_runs: int = 1
    shuffle_grids: Sequence[tuple[int, int]] = ((2, 2), (2, 4), (4, 4), (4, 8), (8, 8), (16, 16))
    shuffle_runs: int = 1
    scanline_patches: Sequence[int] = (16,)
    scanline_modes: Sequence[str] = SCANLINE_MODES
    scanline_directions: Sequence[str] = DIRECTIONS
    scanline_intensities: Sequence[float] = (0.5,)
    scanline_runs: int = 1
    saliency_model: str = "timm:vit_small_patch16_224.dino"
    saliency_head: int = 1
    saliency_normalised: bool = False
    saliency_shares: Sequence[float] = (0.1, 0.3, 0.5, 0.7, 0.9)
    corruptions: Sequence[str] = ()
    severities: Sequence[int] = (1, 2, 3, 4, 5)
    jpeg_round_trip: bool = False
    dates: Sequence[str] = ("after", "both")
    epsilons: Sequence[float] = (8,)
    frequency_epsilons: Sequence[float] = (8,)
    attack_steps: int = 20
    attack_step: float = 2
    models: Sequence[str] = ()

    def __post_init__(self) -> None:
        for entry in fields(self):
            value, is_list = getattr(self, entry.name), isinstance(entry.default, tuple)
            if is_list and not isinstance(value, list | tuple):  # --cfg-options epsilons=4
                object.__setattr__(self, entry.name, value := (value,))
            meaning, holds = _RULES[entry.name]
            if wrong := [item for item in (value if is_list else [value]) if not holds(item)]:
                raise UserError(f"The protocol's {entry.name} takes {meaning}, not {wrong[0]!r}.")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Protocol":
        if unknown := options.keys() - _RULES.keys():
            raise UserError(f"The protocol has no {listing(unknown)}; it has {', '.join(_RULES)}.")
        return cls(**options)


_Rule = tuple[str, Callable[[Any], bool]]


def _one_of(choices: Sequence[Any]) -> _Rule:
    return f"any of {', '.join(map(str, choices))}", lambda value: value in choices


def _between(low: float, high: float) -> _Rule:
    return (
        f"numbers from {low} to {high}",
        lambda v: isinstance(v, int | float) and low <= v <= high,
    )


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 1


def _is_grid(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(_is_count, value))


_COUNT: _Rule = ("whole numbers of at least 1", _is_count)
_RULES: dict[str, _Rule] = {
    "tests": _one_of(("clean", *TESTS)),
    **dict.fromkeys(("drop_patches", "scanline_patches", "attack_steps"), _COUNT),
    **dict.fromkeys(("drop_runs", "shuffle_runs", "scanline_runs"), _COUNT),
    **dict.fromkeys(("drop_shares", "scanline_intensities", "saliency_shares"), _between(0, 1)),
    **dict.fromkeys(("epsilons", "frequency_epsilons", "attack_step"), _between(0, 255)),
    **dict.fromkeys(("saliency_normalised", "jpeg_round_trip"), _one_of((False, True))),
    "shuffle_grids": ("(rows, columns) pairs", _is_grid),
    "scanline_modes": _one_of(SCANLINE_MODES),
    "scanline_directions": _one_of(DIRECTIONS),
    **dict.fromkeys(("models", "saliency_model"), ("a model's name", lambda v: isinstance(v, str))),
    "saliency_head": ("a head's number", lambda value: isinstance(value, int) and value >= 0),
    "corruptions": _one_of(CORRUPTIONS),
    "severities": _one_of(range(1, 6)),
    "dates": _one_of(DATES),
}
