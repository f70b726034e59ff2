"""The passes that a protocol asks of classifiers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mmfractal.data.splits import evenly
from mmfractal.errors import UserError, listing
from mmfractal.io.folders import find_images
from mmfractal.tasks.classification import attacks
from mmfractal.tasks.classifier import Classifier

from . import corruptions, drops
from .classifiers import Pass, Sample, View, logits_of, plain_view
from .protocol import CORRUPTIONS, Protocol
from .saliency import AttentionMap, foreground
from .shifts import ShiftedSet, shifted_sets

ATTACKS, BANDS = ("fgsm", "pgd", "mifgsm"), ("lowpass", "highpass", "allpass")


def labelled_for_all(
    classifiers: Sequence[Classifier], data: str | Path, ann_file: str | Path | None
) -> list[Sample]:
    """The images that are fair for every model, with each one's label."""
    first, *others = (classifier.samples(data, ann_file) for classifier in classifiers)
    labels = list(map(dict, others))
    shared = [(path, label) for path, label in first if all(path in own for own in labels)]
    if not shared:
        raise UserError(f"Each image of {data} was trained on by one of the models.")
    return [(path, (label, *(own[path] for own in labels))) for path, label in shared]


@dataclass
class Planner:
    """Everything that can be wrong with the data or the settings shows while planning."""

    protocol: Protocol
    classifiers: Sequence[Classifier]
    samples: Sequence[Sample]
    size: int
    limit: int | None
    shifts: Mapping[str, str | Path]
    corrupted: str | Path | None
    device: str | torch.device

    def plan(self, tests: Sequence[str]) -> list[Pass]:
        planners: dict[tuple[str, ...], Callable[[], Iterator[Pass]]] = {
            ("scanline",): self._scanline,
            ("drop",): self._drop,
            ("salient", "nonsalient"): self._salient,
            ("shuffle",): self._shuffle,
            ("corruptions",): self._corruptions,
            ("shift",): self._shift,
            **{(name, "transfer"): partial(self._attack, name) for name in ATTACKS},
            BANDS: self._frequency,
        }
        chosen = (planner for names, planner in planners.items() if set(names) & set(tests))
        return [self._pass("clean", ""), *(job for planner in chosen for job in planner())]

    def _pass(self, test: str, setting: str, **options: Any) -> Pass:
        return Pass(f"{test} {setting}".strip(), self.samples, plain_view(test, setting), **options)

    def _require_divisors(self, entry: str, divisors: Sequence[int]) -> None:
        if others := sorted({divisor for divisor in divisors if self.size % divisor}):
            raise UserError(
                f"The protocol's {entry} has {listing(others)}, which does not divide images of "
                f"{self.size} pixels. Change it with --cfg-options, or give another --size."
            )

    def _drop(self) -> Iterator[Pass]:
        self._require_divisors("drop_patches", self.protocol.drop_patches)
        for patch, share in product(self.protocol.drop_patches, self.protocol.drop_shares):
            prepare = partial(drops.drop_patches, patch=patch, share=share)
            setting = f"patch={patch} share={share:g}"
            yield self._pass("drop", setting, prepare=prepare, runs=self.protocol.drop_runs)

    def _shuffle(self) -> Iterator[Pass]:
        grids = self.protocol.shuffle_grids
        self._require_divisors("shuffle_grids", [side for grid in grids for side in grid])
        for rows, columns in grids:
            prepare = partial(drops.shuffle_tiles, rows=rows, columns=columns)
            setting = f"grid={rows}x{columns}"
            yield self._pass("shuffle", setting, prepare=prepare, runs=self.protocol.shuffle_runs)

    def _scanline(self) -> Iterator[Pass]:
        protocol = self.protocol
        self._require_divisors("scanline_patches", protocol.scanline_patches)
        for mode, direction, patch, intensity in product(
            *(protocol.scanline_modes, protocol.scanline_directions),
            *(protocol.scanline_patches, protocol.scanline_intensities),
        ):
            along = partial(drops.drop_scanline, mode=mode, direction=direction)
            yield self._pass(
                "scanline",
                f"mode={mode} direction={direction} patch={patch} intensity={intensity:g}",
                prepare=partial(along, patch=patch, intensity=intensity),
                runs=1 if mode == "sequential" else protocol.scanline_runs,
            )

    def _salient(self) -> Iterator[Pass]:
        """Both tests, since they share the attention. ``share`` is the attention mass removed."""
        protocol = self.protocol
        options = (protocol.saliency_model, protocol.saliency_head, protocol.saliency_normalised)
        saliency = AttentionMap(*options, self.device)

        def views(share: float, images: Tensor, labels: Tensor, seeds: list[int]) -> Iterator[View]:
            attention, size = saliency(images), images.shape[2:]
            masks = foreground(attention, share, size), ~foreground(attention, 1 - share, size)
            for test, dropped in zip(("salient", "nonsalient"), masks, strict=True):
                yield View(test, f"share={share:g}", images * ~dropped, dropped=dropped)

        for share in protocol.saliency_shares:
            yield Pass(f"salient share={share:g}", self.samples, partial(views, share))

    def _corruptions(self) -> Iterator[Pass]:
        yield self._pass("corruptions", "clean", interpolation="bilinear")
        for name, severity in product(
            self.protocol.corruptions or CORRUPTIONS, self.protocol.severities
        ):
            setting = f"{name} severity={severity}"
            if self.corrupted:
                samples = self._released(
                    corruptions.released_folder(self.corrupted, name, severity)
                )
                views = plain_view("corruptions", setting)
                yield Pass(f"corruptions {setting}", samples, views, is_cropped=True)
                continue
            corruptions.corruption_library()
            jpeg = self.protocol.jpeg_round_trip
            prepare = partial(corruptions.corrupt, name=name, severity=severity, jpeg=jpeg)
            yield self._pass("corruptions", setting, prepare=prepare, interpolation="bilinear")

    def _released(self, folder: Path) -> list[Sample]:
        """The study's own images, so that the clean score belongs to them."""
        by_stem = {(path.parent.name, path.stem): str(path) for path in find_images(folder)}
        by_stem |= {("", stem): path for (_, stem), path in by_stem.items()}
        samples = []
        for path, labels in self.samples:
            own, stem = Path(path).parent, Path(path).stem
            in_class_folder = (folder / own.name).is_dir()
            if (found := by_stem.get((own.name if in_class_folder else "", stem))) is None:
                raise UserError(f"{folder} has no corrupted copy of {path}.")
            samples.append((found, labels))
        return samples

    def _shift(self) -> Iterator[Pass]:
        if not self.shifts:
            raise UserError("The test shift needs data, such as --shift a=DIR v2=DIR.")
        yield self._pass("shift", "clean", interpolation="bilinear")
        for kind, folder in self.shifts.items():
            for shifted in shifted_sets(kind, folder):
                yield self._shifted_pass(shifted)

    def _shifted_pass(self, shifted: ShiftedSet) -> Pass:
        labels = [{f: i for i, f in enumerate(c.meta.get("folders", ()))} for c in self.classifiers]
        needed = {name for _, name in shifted.samples} | set(shifted.classes or ())
        for classifier, known in zip(self.classifiers, labels, strict=True):
            if unknown := sorted(needed - known.keys()):
                raise UserError(
                    f"{classifier.name} lacks classes of {shifted.name}: {listing(unknown)}."
                )
        samples = [(path, tuple(known[name] for known in labels)) for path, name in shifted.samples]
        classes = (
            [[known[n] for n in shifted.classes] for known in labels] if shifted.classes else None
        )

        def views(images: Tensor, *_: object) -> Iterator[View]:
            yield View("shift", shifted.name, images, classes=classes)

        chosen = evenly(samples, self.limit)
        return Pass(f"shift {shifted.name}", chosen, views, interpolation="bilinear")

    def _changes(
        self, attack: str, epsilon: float, images: Tensor, labels: Tensor, seeds: list[int]
    ) -> Iterator[Tensor]:
        """Against each classifier in turn."""
        sizes = epsilon / 255, self.protocol.attack_step / 255, self.protocol.attack_steps
        for index, classifier in enumerate(self.classifiers):
            model = partial(logits_of, classifier)
            yield attacks.perturbation(attack, model, images, labels[:, index], seeds, *sizes)

    def _attack(self, attack: str) -> Iterator[Pass]:
        def views(
            epsilon: float, images: Tensor, labels: Tensor, seeds: list[int]
        ) -> Iterator[View]:
            for index, change in enumerate(self._changes(attack, epsilon, images, labels, seeds)):
                attacked, setting = (images + change).clamp(0, 1), f"eps={epsilon:g}"
                yield View(attack, setting, attacked, models=[index])
                if len(self.classifiers) > 1:
                    source = self.classifiers[index].name
                    yield View("transfer", f"{attack} {setting} from={source}", attacked)

        for epsilon in self.protocol.epsilons:
            yield Pass(f"{attack} eps={epsilon:g}", self.samples, partial(views, epsilon))

    def _frequency(self) -> Iterator[Pass]:
        """All three bands, since they filter one attack."""

        def views(
            epsilon: float, images: Tensor, labels: Tensor, seeds: list[int]
        ) -> Iterator[View]:
            for index, change in enumerate(self._changes("pgd", epsilon, images, labels, seeds)):
                for band in BANDS:
                    attacked = (images + attacks.filtered(change, band)).clamp(0, 1)
                    yield View(
                        band, f"eps={epsilon:g}", attacked, [index], change=attacked - images
                    )

        for epsilon in self.protocol.frequency_epsilons:
            yield Pass(f"frequency eps={epsilon:g}", self.samples, partial(views, epsilon))
