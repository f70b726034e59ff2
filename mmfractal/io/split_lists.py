"""Splits that text files list by name, as in ``list/val.txt``."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mmfractal.errors import UserError

from .folders import split_named
from .lists import listed_stems
from .samples import Sample
from .tree import UNSPLIT, Tree


class Names:
    """Finds the samples that a list means. It may give their paths, or only their last parts."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self._exact, self._last = defaultdict(list), defaultdict(list)
        for sample in samples:
            self._exact[sample.name].append(sample)
            self._last[sample.name.rpartition("/")[2]].append(sample)

    def find(self, name: str, split: str) -> list[Sample]:
        """Those of that split, if it has any."""
        found = self._exact.get(name) or self._last.get(name.rpartition("/")[2])
        found = found or self._exact.get(name.split()[0], [])  # other columns may follow
        return [sample for sample in found if sample.split == split] or found

    def listed(
        self, names: Sequence[str], split: str, source: object, home: str = ""
    ) -> list[Sample]:
        """As samples of ``split``, and from that one or ``home`` if several have the name."""
        samples = []
        for name in dict.fromkeys(names):
            if len(found := self.find(name, home or split)) == 1:
                samples.append(found[0]._replace(split=split))
                continue
            meant = " or ".join(sample.images[-1] for sample in found[:2])
            cause = f"could be {meant}" if found else "is no labelled sample's name"
            fault = f"{source} lists {name}, which {cause}."
            samples.append(Sample(("",), "", split, name=name, fault=fault))
        return samples


def as_released(root: Path, samples: list[Sample], depth: int) -> list[Sample]:
    """What release 0.2.0 saw, since its models' held-out fifth was drawn from just that.

    Without a split in the first ``depth`` folders, it read the root's own folders of images and
    masks whole, and no others.
    """
    paths = [[Path(f).relative_to(root) for f in (s.images[-1], s.label) if f] for s in samples]
    above = {name for own in paths for path in own for name in path.parent.parts[:depth]}
    tops = {tuple(path.parts[0] for path in own) for own in paths if len(own) == 2}
    tops = {top for top in tops if top[0] != top[1]}
    if len(tops) != 1 or any(map(split_named, above)):
        return samples
    kept = [
        sample._replace(split=UNSPLIT, name=own[0].with_suffix("").as_posix().partition("/")[2])
        for sample, own in zip(samples, paths, strict=True)
        if own and own[0].parts[0] in min(tops)
    ]
    return sorted(kept, key=lambda sample: sample.name)


def with_listed_splits(
    tree: Tree, samples: list[Sample], usual: Sequence[str], only_usual: bool, needs_masks: bool
) -> list[Sample]:
    """A split with a list has just what that names. Without one, training has the unlisted rest.

    Args:
        usual: patterns of files that are lists for sure. Without those, others count if most of
            their names fit.
        needs_masks: whether an unlisted image without a mask is a fault.
    """
    names, lists = Names(samples), dict[str, tuple[float, Path, list[str]]]()
    files = tree.files(".txt")
    sure = [file for file in files if any(map(Path(str(file).lower()).match, usual))]
    # CVAT names a list after its subset, which is default unless the user chose a name.
    others = [file for file in sure if not split_named(file.stem) and file.stem != "default"]
    is_usual = only_usual or len(others) < len(sure)
    for file in sure if is_usual else files:
        if not (
            split := "train" if file in sure and file.stem == "default" else split_named(file.stem)
        ):
            continue
        with suppress(*() if is_usual else (UserError,)):
            stems = listed_stems(file)
            known = sum(any(s.label for s in names.find(stem, split)) for stem in stems)
            fit = known / max(len(stems), 1) + (is_usual and (known > 0 or split != "test"))
            if fit > lists.get(split, (0.5,))[0]:
                lists[split] = fit, file, stems
    if only_usual and others and "train" not in lists:  # release 0.2.0 trained on just those
        held = {stem for *_, stems in lists.values() for stem in stems}
        stems = [stem for file in others for stem in listed_stems(file) if stem not in held]
        lists["train"] = 1, others[0], stems
    listed = [s for split, (_, f, stems) in lists.items() for s in names.listed(stems, split, f)]
    taken = {sample.images for sample in listed}
    rest = [s for s in samples if s.images not in taken and (s.split or "train") not in lists]
    rest = [sample for sample in rest if sample.label or needs_masks]
    return listed + [s._replace(split=s.split or ("train" if lists else UNSPLIT)) for s in rest]
