"""Planning a study, running what is not finished, and reporting."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process

from mmfractal import __version__
from mmfractal.apis.classifiers import Model, open_scorers
from mmfractal.data.image_range import common_image_range
from mmfractal.data.splits import evenly
from mmfractal.engine.folder_lock import held_by_first_rank, on_first_rank
from mmfractal.errors import UserError, listing
from mmfractal.tasks.classifier import Classifier, weights_digest
from mmfractal.tasks.dense_scorer import labels_in
from mmfractal.utils.outputs import OutputFolder

from .classifiers import ClassifierStudy, logits_of
from .corruptions import MIN_SIDE
from .dense import DENSE_TESTS, DenseStudy
from .passes import Planner, labelled_for_all
from .protocol import DEFAULT_TESTS, Protocol
from .report import write_report
from .results import FILES, REPORT, TABLE, Row, Store, adopt_study, digest, renamed, write_csv
from .summary import derived_rows

MAX_SIZE = 2048
_PACKAGES = ("torch", "torchvision", "numpy", "pillow", "timm", "imagecorruptions-imaug")
# The protocol's entries that change a cell without showing in its setting, by the start of its key.
_HIDDEN_ENTRIES = {
    "drop": ("drop_runs",),
    "shuffle": ("shuffle_runs",),
    "scanline": ("scanline_runs",),
    "salient": ("saliency_model", "saliency_head", "saliency_normalised"),
    "corruptions": ("jpeg_round_trip",),
    **dict.fromkeys(("pgd", "mifgsm", "frequency"), ("attack_steps", "attack_step")),
}


def run_study(
    models: Sequence[Model],
    data: str | Path,
    out: str | Path,
    *,
    protocol: Protocol | None = None,
    only: Sequence[str] = (),
    ann_file: str | Path | None = None,
    limit: int | None = None,
    shifts: Mapping[str, str | Path] | None = None,
    corrupted: str | Path | None = None,
    reference: str | None = None,
    size: int | None = None,
    seed: int = 0,
    batch_size: int = 32,
    workers: int = 2,
    device: str | torch.device = "cpu",
) -> list[Row]:
    """The options are those of ``mmfractal robustness``. Returns the rows of ``results.csv``.

    Those are all that ``out`` holds, so also the tests of earlier calls with the same settings.
    """
    protocol, shifts = protocol or Protocol(), shifts or {}
    tests = list(Protocol(tests=only).tests or protocol.tests)
    if not (models := [*models, *(name for name in protocol.models if name not in models)]):
        raise UserError("Name a model, or a --protocol that lists some: robustness/paper-models.")
    subjects = open_scorers(models, device)
    names = [subject.name for subject in subjects]
    reference = reference or next((name for name in names if "resnet50" in name), names[0])
    if reference not in names:
        raise UserError(f"The reference {reference} is not among the models: {listing(names)}.")
    implied = [test for test, given in (("shift", shifts), ("corruptions", corrupted)) if given]
    implied = [] if only else implied
    runner: Any
    passes: Sequence[Any]
    if isinstance(subjects[0], Classifier):
        size = _common_size(subjects, size)
        classifiers = [_ready(classifier, size, device) for classifier in subjects]
        labelled = evenly(labelled_for_all(classifiers, data, ann_file), limit)
        planner = Planner(protocol, classifiers, labelled, size, limit, shifts, corrupted, device)
        passes = planner.plan([*(tests or DEFAULT_TESTS), *implied])
        runner = ClassifierStudy(classifiers, size, seed, batch_size, workers, device)
    else:
        others = [test for test in only if test not in DENSE_TESTS]
        if others := others + ["--size"] * bool(size) + ["--ann-file"] * bool(ann_file):
            raise UserError(f"{listing(others)}: for classifiers only, and {names[0]} is not one.")
        runner = DenseStudy(subjects, protocol, limit, seed, workers)
        chosen = [*(tests or ["corruptions"]), *implied]
        passes = runner.plan(chosen, runner.samples(data), shifts, corrupted)

    inputs = {job.key: _inputs_digest(job, protocol) for job in passes}
    weights = {subject.name: weights_digest(subject.model)[:16] for subject in subjects}
    image_range = common_image_range(subject.model for subject in subjects)
    settings = {
        "models": weights,
        "images": inputs["clean"],
        "size": size,
        "seed": seed,
        "image_range": image_range and list(image_range),
    }
    outputs = OutputFolder(out, "robustness")
    on_first_rank(lambda: adopt_study(outputs))
    with held_by_first_rank(outputs.held(*FILES, clears=False)):
        store = Store(outputs, settings, _versions())
        store.state["protocol"] = asdict(protocol)
        return _run_passes(passes, inputs, runner, store, reference)


def _run_passes(
    passes: Sequence[Any], inputs: Mapping[str, str], runner: Any, store: Store, reference: str
) -> list[Row]:
    unique = {job.key: job for job in passes}.values()
    labels = {job.key: _labels_digest(job) for job in unique}
    remaining = [j for j in unique if not store.is_finished(j.key, inputs[j.key], labels[j.key])]
    try:
        for number, job in enumerate(remaining, len(unique) - len(remaining) + 1):
            title = f"{number}/{len(unique)} {job.key}"
            # By default, a GPU's convolutions are neither float32 nor repeatable.
            with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
                store.add(job.key, inputs[job.key], labels[job.key], runner.run(job, title))
    finally:
        rows = store.rows()
        rows += derived_rows(rows, reference)
        if rows and is_main_process():  # also when interrupted
            shown = [renamed(row, store.shown) for row in rows]
            with store.outputs.staging() as stage:
                write_csv(shown, stage / TABLE)
                write_report(shown, store, stage / REPORT)
    return rows


def _common_size(classifiers: Sequence[Classifier], size: int | None) -> int:
    """Every model sees the same pixels."""
    own = {classifier.trained_size() for classifier in classifiers}
    size = size or (own.pop() if len(own) == 1 else 224)
    if not MIN_SIDE <= size <= MAX_SIZE:
        raise UserError(f"--size must lie between {MIN_SIDE} and {MAX_SIZE}, got {size}.")
    return size


def _ready(classifier: Classifier, size: int, device: str | torch.device) -> Classifier:
    try:
        sized = classifier.at_size(size)
        sized.model.requires_grad_(False)
        logits_of(sized, torch.zeros(1, 3, size, size, device=device))
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(
            f"{classifier.name} cannot take images of {size} pixels: {error}"
        ) from error
    return sized


def _inputs_digest(job: Any, protocol: Protocol) -> str:
    """Of its files by name, size and labels, so that the data's folder may move."""
    files = []
    for sample in job.samples:
        path, labels = sample if isinstance(sample, tuple) else (sample["img_path"], ())
        if not Path(path).is_file():
            raise UserError(f"The image {path} is missing.")
        files.append((Path(path).name, Path(path).stat().st_size, labels))
    hidden = [getattr(protocol, entry) for entry in _HIDDEN_ENTRIES.get(job.key.split()[0], ())]
    return digest((files, hidden))


def _labels_digest(job: Any) -> str | None:
    """Of a dense task's masks or objects. A classifier's labels are among its inputs."""
    return None if isinstance(job.samples[0], tuple) else digest(labels_in(job.samples))


def _versions() -> dict[str, str]:
    found = {
        dist.name.lower(): dist.version
        for name in _PACKAGES
        for dist in metadata.distributions(name=name)
    }
    return {"mmfractal": __version__, **found}
