"""Predicting files and folders of images, one image at a time."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from mmfractal.errors import UserError
from mmfractal.io.folders import find_images
from mmfractal.registry import TASKS
from mmfractal.utils.reporting import save_json

from .predictor import Predictor

RESULTS = "predictions.json"


def predict_images(predictor: Predictor, inputs: Iterable[str | Path]) -> list[dict[str, Any]]:
    """An image that cannot be read does not stop the rest: its record has an ``error``."""
    images = output_names(inputs, predictor.out)
    predictor.out.mkdir(parents=True, exist_ok=True)
    records: list[dict[str, Any]] = []
    try:
        for path, name in tqdm(images.items(), "Predicting", unit="image"):
            try:
                records.append({"image": str(path), **predictor(path, name)})
            except UserError as error:
                records.append({"image": str(path), "error": str(error)})
    finally:
        if records:  # also when interrupted
            save_json(records, predictor.out / RESULTS)
    return records


def output_names(inputs: Iterable[str | Path], out: Path) -> dict[Path, str]:
    """Each image, and a distinct name for its outputs: its path under its input, less suffix."""
    folders = {folder for task in TASKS.every() for folder in task.output_folders}
    own_outputs = [(out / folder).resolve() for folder in folders]

    def among_outputs(path: Path) -> bool:
        return any(path.resolve().is_relative_to(folder) for folder in own_outputs)

    relative: dict[Path, Path] = {}
    for given in (Path(path).expanduser() for path in inputs):
        if not given.exists():
            raise UserError(f"There is no file or folder {given}.")
        found = find_images(given) if given.is_dir() else [given]
        earlier = set(filter(among_outputs, found))
        if among_outputs(given) or (earlier and not (out / RESULTS).exists()):
            raise UserError(f"The results could overwrite images in {given}. Choose another --out.")
        if len(found) == len(earlier):
            raise UserError(f"{given} holds no images.")
        base = given if given.is_dir() else given.parent
        relative |= {path: path.relative_to(base) for path in found if path not in earlier}
    return _distinct(relative)


def _distinct(relative: dict[Path, Path]) -> dict[Path, str]:
    """Also on a disk that ignores case."""
    stems = Counter(path.with_suffix("").as_posix().lower() for path in relative.values())
    names: dict[Path, str] = {}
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
