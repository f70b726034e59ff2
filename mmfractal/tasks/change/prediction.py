"""Predicting pairs of files or folders, and writing masks, overlays and regions."""

import os
from collections.abc import Sequence
from pathlib import Path

from mmengine.dist import get_rank
from tqdm import tqdm

from mmfractal.errors import UserError, listing
from mmfractal.io.band_files import is_band_folder
from mmfractal.io.scenes import find_scenes
from mmfractal.tasks.outputs import Record
from mmfractal.tasks.ranks import outputs_in
from mmfractal.tasks.scenes.dates import open_dates
from mmfractal.tasks.scenes.layers import PROBABILITIES, REGIONS

from .predictor import MASKS, OVERLAYS, ChangePredictor

Pairs = dict[str, tuple[Path, ...]]


def predict_folders(
    predictor: ChangePredictor, inputs: Sequence[str | Path], out: Path, pictures: bool
) -> list[Record]:
    """Of two scenes, or of the scenes of two folders."""
    before, after, out = (Path(path).expanduser() for path in (*inputs, out))
    model, reading = predictor.model, predictor.reading
    predictor.options.check_writable()
    # To a model of one band, a folder of such files is a folder of scenes.
    takes_folders = model.bands > 1 or any(isinstance(band, str) for band in reading.bands)
    pairs = _find_pairs(before, after, out, takes_folders)
    outputs = outputs_in(out)

    def predicted(name: str) -> Record:
        try:
            with open_dates(pairs[name], reading) as dates:
                return predictor.predict(dates, outputs, name, pictures)
        except UserError as error:
            if pairs[name] == (before, after):
                raise
            return {"error": str(error)}

    with outputs.recording() as records:
        found, is_quiet = outputs.records_of([*pairs], predicted), len(pairs) == 1 or get_rank() > 0
        progress = tqdm(found, "Predicting", len(pairs), unit="pair", disable=is_quiet)
        for record, files in zip(progress, pairs.values(), strict=False):
            records.append({"before": str(files[0]), "after": str(files[1]), **record})
    return records


def _find_pairs(before: Path, after: Path, out: Path, takes_folders: bool) -> Pairs:
    outputs = [(out / folder).resolve() for folder in (MASKS, OVERLAYS, REGIONS, PROBABILITIES)]
    for given in (before, after):
        if not given.exists():
            raise UserError(f"There is no file or folder {given}.")
        place = given.resolve()
        if any(place.is_relative_to(folder) or folder.is_relative_to(place) for folder in outputs):
            raise UserError(f"The results would mix with {given}. Choose another --out.")
    scenes = [
        find_scenes(given, lambda folder: takes_folders and is_band_folder(folder))
        if given.is_dir()
        else [given]
        for given in (before, after)
    ]
    are_single = [found == [given] for found, given in zip(scenes, (before, after), strict=True)]
    if all(are_single):
        return {_name_of(Path(os.path.abspath(after))): (before, after)}  # noqa: PTH100
    if any(are_single):
        raise UserError(
            f"Give two files or two folders, not {before} and {after}: only "
            f"{before if are_single[0] else after} is one scene."
        )
    return _matched(_by_name(before, scenes[0]), _by_name(after, scenes[1]))


def _name_of(scene: Path) -> str:
    return scene.name if scene.is_dir() else scene.stem


def _by_name(folder: Path, scenes: list[Path]) -> dict[str, Path]:
    """A VRT of the same name as an image or a folder is taken to be made of it."""
    named: dict[str, Path] = {}
    for scene in sorted(scenes, key=_is_vrt):
        name = scene.relative_to(folder).with_name(_name_of(scene)).as_posix()
        if named.setdefault(name, scene) != scene and not _is_vrt(scene):
            raise UserError(f"{named[name]} and {scene} differ only in their suffix. Keep one.")
    return named


def _is_vrt(scene: Path) -> bool:
    return scene.suffix.lower() == ".vrt"


def _matched(earlier: dict[str, Path], later: dict[str, Path]) -> Pairs:
    """A VRT without a partner, such as a mosaic of the others, is passed over."""
    alone = [(earlier | later)[name] for name in sorted(earlier.keys() ^ later.keys())]
    both = sorted(earlier.keys() & later.keys())
    if missing := [scene for scene in alone if not (both and _is_vrt(scene))]:
        raise UserError(f"The other date has no scene for {listing(missing)}. Pairs match by name.")
    return {name: (earlier[name], later[name]) for name in both}
