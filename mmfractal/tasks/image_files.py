"""Predicting files, folders and images in memory, one image at a time."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from mmengine.dist import get_rank
from tqdm import tqdm

from mmfractal.errors import UserError
from mmfractal.io.pixels import Pixels
from mmfractal.registry import TASKS
from mmfractal.utils.results import Results

from .outputs import Outputs, Record
from .predictor import Predictor

Input = str | os.PathLike | Pixels
#: An image's file, or the position among the inputs of one in memory.
Source = Path | int
Find = Callable[[Path], list[Path]]


def predict_images(predictor: Predictor, inputs: Iterable[Input]) -> list[Record]:
    """An image that cannot be read does not stop the rest: its record has an ``error``."""
    given: list[Any] = list(inputs)
    outputs = predictor.outputs
    names = _named(given, outputs, predictor.images_in)
    for source in names:
        if isinstance(source, int):
            predictor.check_pixels(given[source], f"Input {source}")
    sources = {name: source for source, name in names.items()}
    images = {name: given[s] if isinstance(s, int) else s for name, s in sources.items()}

    def predicted(name: str) -> Record:
        try:
            return predictor(images[name], name)
        except UserError as error:
            return {"error": str(error)}

    recording = outputs.recording(predictor.writers()) if outputs else nullcontext(list[Record]())
    with recording as records:
        found = outputs.records_of([*images], predicted) if outputs else map(predicted, images)
        # One image without a folder is often one of a loop's.
        is_quiet = get_rank() > 0 if outputs else len(names) == 1
        progress = tqdm(found, "Predicting", len(images), unit="image", disable=is_quiet)
        for record, (name, source) in zip(progress, sources.items(), strict=False):
            try:
                if "error" not in record:
                    predictor.collect(images[name], name, record)
            except UserError as error:
                record = {"error": str(error)}
            records.append({"image": source if isinstance(source, int) else str(source), **record})
    return records


def _named(inputs: Iterable[Input], outputs: Outputs | None, find: Find) -> dict[Source, str]:
    relative: dict[Source, Path] = {}
    for position, given in enumerate(inputs):
        if isinstance(given, Pixels):
            relative[position] = Path(f"image_{position}")
        elif isinstance(given, str | os.PathLike):
            path = Path(given).expanduser()
            own_name = Path(Path(os.path.abspath(path)).name)  # noqa: PTH100 (it resolves "..")
            for image in _images_in(path, outputs, find):
                relative[image] = own_name if image == path else image.relative_to(path)
        else:
            raise UserError(
                f"Input {position} is a {type(given).__name__}. Give a file, a folder, a PIL image "
                f"or a uint8 NumPy array (H, W, 3) in RGB order."
            )
    return _distinct(relative)


def _images_in(given: Path, outputs: Outputs | None, find: Find) -> list[Path]:
    """Without the results of earlier runs."""
    if not given.exists():
        raise UserError(f"There is no file or folder {given}.")
    if outputs:
        place = Path(os.path.realpath(given))  # `resolve` raises for a link to itself
        names = {name for task in TASKS.every() for name in task.output_folders}
        if any(place.is_relative_to((outputs.folder / name).resolve()) for name in names):
            raise UserError(f"The results could overwrite images in {given}. Choose another --out.")
    results = Results(given)
    found = (
        [p for p in find(given) if p == given or p not in results] if given.is_dir() else [given]
    )
    if not found:
        raise UserError(f"{given} holds no images.")
    return found


def _distinct(relative: dict[Source, Path]) -> dict[Source, str]:
    """Also on a disk that ignores case."""
    stems = Counter(path.with_suffix("").as_posix().lower() for path in relative.values())
    names: dict[Source, str] = {}
    taken: set[str] = set()
    for image, path in relative.items():
        stem = path.with_suffix("").as_posix()
        name = base = stem if stems[stem.lower()] == 1 else path.as_posix()
        copy = 1
        while name.lower() in taken:
            copy += 1
            name = f"{base}_{copy}"
        taken.add(name.lower())
        names[image] = name
    return names
